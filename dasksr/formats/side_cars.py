"""What the files beside an image say, for readers whose own library does not look there."""

import math
from dataclasses import replace
from pathlib import Path

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.core.side_cars import side_cars


class SideCars:
    """GDAL reads them, with the image's ``driver``. It is imported only if there are any."""

    def __init__(self, location: Location, format_name: str, driver: str) -> None:
        self._source = location, format_name, driver
        self.files = side_cars(location) if isinstance(location, Path) else []
        self.metadata, self.is_indexed = Metadata(), False
        self.nodata: float | None = None
        if self.files:
            from dasksr.formats.gdal.reader import read_side_cars

            self.metadata, self.nodata, self.is_indexed = read_side_cars(*self._source)

    def applied(self, image: Image, options: Options, needs_gdal: bool) -> Image:
        """The image with what they say. With ``needs_gdal`` or a mask, GDAL reads its pixels."""
        if needs_gdal or any(path.suffix.lower() == ".msk" for path in self.files):
            from dasksr.formats.gdal.reader import GdalImage

            if math.prod(image.layout.frames) > 1 or options.series:
                raise InputError(
                    f"{image.name}: a side-car's mask or palette cannot serve many pages"
                )
            image = GdalImage(*self._source, options.labels, image.metadata)
        elif self.files:
            unread = image.metadata.unread + self.metadata.unread
            image.metadata = replace(image.metadata, geo_tags=self.metadata.geo_tags, unread=unread)
            if self.nodata is not None and (image.metadata.palette or not self.is_indexed):
                image.layout = replace(image.layout, nodata=self.nodata)
        image.files = (*(image.files or [self._source[0].absolute()]), *self.files)
        return image
