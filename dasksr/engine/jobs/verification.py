"""``dasksr verify``: is an output, or each output of an archive, as it was written?"""

from pathlib import Path

from dasksr.core.destination import PARTIAL, PathLike, is_zarr
from dasksr.core.errors import DasksrError, blaming
from dasksr.core.listing import LocalListing
from dasksr.core.location import Location, as_location
from dasksr.engine.archives.manifest import read_manifest
from dasksr.engine.execution.workers import choose_workers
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


def _is_named_as_output(name: str) -> bool:
    return bool(registry.written_as(name))


def _search(folder: Path, faults: Faults) -> tuple[set[Path], list[Path]]:
    """The outputs below a folder, finished or not, and the folders that have a manifest."""
    found = Contents(LocalListing(folder), of_outputs=True)
    faults |= {str(folder / name): why for name, why in found.unreadable.items()}
    images, others = ([folder / name for name in names] for names in (found.images, found.others))
    outputs = {path for path in images if _is_named_as_output(path.name) or is_zarr(path)}
    for path in others:
        if path.name.endswith(PARTIAL) and _is_named_as_output(name := path.stem[1:]):
            outputs.add(path.parent / name)
    return outputs, [path.parent for path in others if path.name == MANIFEST]


def _read_manifest(folder: Path, faults: Faults) -> set[Path]:
    """The outputs that it lists."""
    path = folder / MANIFEST
    with blaming(path, "cannot be read"):
        reports, damage = read_manifest(folder)
        if not damage and (not (text := path.read_bytes()).endswith(b"\n") or b"\0" in text):
            damage = f"{path}: is damaged (it was cut short); run the same command again to mend it"
    if damage:
        faults[str(path)] = damage
    return {folder / report.output for report in reports.values() if report.output}


def verify(path: PathLike, progress: bool = False) -> Faults:
    """For an output, or each one in a folder: what is wrong with it, or else None.

    An archive's manifest has an entry too if it is damaged.
    """
    location = as_location(path)
    with choose_workers(None, None, progress) as workers:
        if not (isinstance(location, Path) and is_plain_folder(location)):
            return {str(location): _check(location, workers.map)[0]}
        faults: Faults = {}
        found, archives = _search(location, faults)
        listed = {output for folder in archives for output in _read_manifest(folder, faults)}
        if not (outputs := sorted(found | listed)):
            return faults or {str(location): f"{location}: holds no outputs"}
        with workers.running(_check, outputs, len(outputs), "Verifying") as results:
            for output, (fault, is_of_archive) in zip(outputs, results, strict=True):
                faults[str(output)] = fault
                if is_of_archive and output not in listed:
                    # The nearest manifest is the one that has lost a line.
                    for folder in [f for f in output.parents if f in archives][:1]:
                        manifest = folder / MANIFEST
                        faults.setdefault(str(manifest), f"{manifest}: does not list {output}")
        return faults
