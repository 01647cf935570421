"""``dasksr verify``: is an output, or each output of an archive, as it was written?"""

from pathlib import Path

from dasksr.destination import PathLike
from dasksr.engine.archives.manifest import read_manifest
from dasksr.engine.archives.names import MANIFEST
from dasksr.engine.execution.workers import choose_workers
from dasksr.engine.jobs import checksums
from dasksr.engine.jobs.unfinished import Unfinished
from dasksr.errors import DasksrError
from dasksr.location import Location, as_location


def _fault(output: Location, mapping: checksums.Map = map) -> str | None:
    try:
        checksums.check(output, mapping)
    except DasksrError as error:
        return f"{output}: is unfinished" if Unfinished(output).describe() else str(error)
    return None


def verify(path: PathLike, progress: bool = False) -> dict[str, str | None]:
    """For an output, or each one in an archive's manifest: what is wrong with it, or else None."""
    location = as_location(path)
    with choose_workers(None, None, progress) as workers:
        if not (isinstance(location, Path) and (location / MANIFEST).is_file()):
            return {str(location): _fault(location, workers.map)}
        outputs = [location / r.output for r in read_manifest(location).values() if r.output]
        with workers.running(_fault, outputs, len(outputs), "Verifying") as faults:
            return dict(zip(map(str, outputs), faults, strict=True))
