"""``dasksr verify``: is an output, or each output of an archive, as it was written?"""

import posixpath
from contextlib import suppress

from dasksr.core.destination import PARTIAL, PathLike
from dasksr.core.errors import DasksrError, blaming
from dasksr.core.listing import listing_of
from dasksr.core.location import Location, as_location
from dasksr.engine.archives.manifest import read_manifest
from dasksr.engine.execution.workers import Workers, choose_workers
from dasksr.engine.jobs import checksums
from dasksr.engine.jobs.unfinished import Unfinished
from dasksr.formats import registry
from dasksr.formats.folders import MANIFEST, Contents, is_plain_folder

Faults = dict[str, str | None]


def _check(output: Location, mapping: checksums.Map = map) -> tuple[str | None, bool]:
    """What is wrong with an output, and whether an archive run is known to have made it."""
    try:
        return None, bool(checksums.check(output, mapping))
    except DasksrError as error:
        is_begun = Unfinished(output).ledger.path.exists()
        return f"{output}: is unfinished" if is_begun else str(error), False


def _search(folder: Location, faults: Faults) -> tuple[set[str], set[str]]:
    """The outputs below a folder, finished or not, and the folders that have a manifest."""
    found = Contents(listing := listing_of(folder), of_outputs=True)
    faults |= {str(folder / name): why for name, why in found.unreadable.items()}
    outputs = {n for n in found.images if registry.written_as(n) or listing.is_folder(n)}
    archives = set()
    for parent, name in map(posixpath.split, found.others):
        begun = name[1:].removesuffix(PARTIAL)
        if name == MANIFEST:
            archives.add(parent)
        elif name.endswith(PARTIAL) and name.startswith(".") and registry.written_as(begun):
            outputs.add(posixpath.join(parent, begun))
    return outputs, archives


def _read_manifest(folder: Location, faults: Faults) -> dict[str, str | None]:
    """The outputs that it lists, each with the error that it failed by."""
    path = folder / MANIFEST
    with blaming(path, "cannot be read"):
        reports, damage = read_manifest(folder)
        if not damage and (not (text := path.read_bytes()).endswith(b"\n") or b"\0" in text):
            damage = f"{path}: is damaged (it was cut short); run the same command again to mend it"
    if damage:
        faults[str(path)] = damage
    return {report.output: report.error for report in reports.values() if report.output}


def verify(path: PathLike, progress: bool = False) -> Faults:
    """Check an output, or each one in a folder, against the checksums that it was written with.

    Parameters
    ----------
    path
        A file, a store or a folder of outputs, or the URL of one.
    progress
        Show a progress bar.

    Returns
    -------
    dict
        By each output's path, what is wrong with it, or else None. An archive's manifest has an
        entry too if it is damaged.

    Examples
    --------
    >>> report = dasksr.upscale_file("scene.tif", "large.tif")
    >>> dasksr.verify("large.tif")
    {'large.tif': None}
    """
    location = as_location(path)
    is_folder = False
    with suppress(DasksrError):  # Its check names the cause.
        is_folder = is_plain_folder(location)
    with choose_workers(None, None, progress) as workers:
        if is_folder:
            return _verify_folder(location, workers)
        return {str(location): _check(location, workers.map)[0]}


def _verify_folder(folder: Location, workers: Workers) -> Faults:
    faults: Faults = {}
    found, archives = _search(folder, faults)
    listed = {
        posixpath.join(inner, name): error
        for inner in sorted(archives)
        for name, error in _read_manifest(folder / inner, faults).items()
    }
    if not (names := sorted(found | listed.keys())):
        return faults or {str(folder): f"{folder}: holds no outputs"}
    outputs = [folder / name for name in names]
    with workers.running(_check, outputs, len(outputs), "Verifying") as results:
        for name, output, (fault, is_of_archive) in zip(names, outputs, results, strict=True):
            if fault and name not in found and listed[name]:
                fault = f"{output}: was not made ({listed[name]})"
            faults[str(output)] = fault
            if is_of_archive and name not in listed:
                # The nearest manifest is the one that has lost a line.
                above = [inner for inner in archives if name.startswith(posixpath.join(inner, ""))]
                for inner in sorted(above, key=len)[-1:]:
                    manifest = folder / inner / MANIFEST
                    faults.setdefault(str(manifest), f"{manifest}: does not list {output}")
    return faults
