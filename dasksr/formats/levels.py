"""The reduced copies of an image that its file holds, or that lie beside it."""

from contextlib import suppress
from pathlib import Path

from dasksr.core.errors import DasksrError, blaming
from dasksr.core.image import Image
from dasksr.core.side_cars import spellings


def stored_levels(image: Image) -> list[Image]:
    """The largest first. Those of a volume may have fewer planes too.

    They only save time, so a pyramid that cannot be opened is left out.
    """
    found: list[Image] = []
    for find in (image.levels, lambda: _beside(image)):
        with suppress(DasksrError), blaming(image.name, "has an unreadable pyramid"):
            found = found or find()
    own = image.layout
    fitting = [
        level
        for level in found
        if (level.layout.dtype, level.layout.channels) == (own.dtype, own.channels)
        and len(level.layout.frames) == len(own.frames)
        and sum(level.layout.bounds.shape) < sum(own.bounds.shape)
    ]
    return sorted(fitting, key=lambda level: -sum(level.layout.bounds.shape))


def _beside(image: Image) -> list[Image]:
    """The .ovr file of QGIS and gdaladdo, which is a TIFF whatever the image's format."""
    names = spellings(str(image.files[0]), [".ovr"]) if isinstance(image.files[0], Path) else []
    if not (path := next(filter(Path.is_file, map(Path, names)), None)):
        return []
    from dasksr.formats.tiff.reader import TiffImage

    first = TiffImage(path, None, image.layout.labels, image.metadata.is_georeferenced)
    return [first, *first.levels()]
