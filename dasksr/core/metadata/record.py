"""What travels with the pixels, in a form that is the same for every format."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dasksr.core.grid import Grid, Span
from dasksr.core.metadata import geo, stale, wcs, xmp
from dasksr.core.metadata.ifd import Directory
from dasksr.core.metadata.units import UNITS
from dasksr.core.window import Window

#: The fewest channels that each of `Layout`'s colours needs.
SAMPLES = {"bands": 1, "rgb": 3, "lab": 3, "cmyk": 4}
#: TIFF's transfer function, white point, primaries, ink set, ink names and ICC profile.
COLOR_TAGS = (301, 318, 319, 332, 333, 34675)
#: The fields that stripping keeps whole. `ome` and `ngff` strip their own records.
_HARMLESS = """icc_profile resolution orientation palette bits value_gain png_color_chunks
    tiff_color_tags pages timing axes grid channels label_images ome_xml ngff
    unread software area scale"""
#: ImageJ's layout, calibration and display settings.
_HARMLESS_IN_IMAGEJ = """ImageJ images channels slices frames hyperstack order mode loop fps
    unit xunit yunit zunit tunit vunit spacing finterval xorigin yorigin zorigin
    cf c0 c1 c2 c3 c4 c5 c6 c7 c8 zeroclip min max Ranges LUTs"""
#: Attributes that say what the values are, or where they lie.
_HARMLESS_ATTRIBUTES = """units scale_factor add_offset valid_range valid_min valid_max
    _FillValue missing_value nodata _Unsigned flag_values flag_masks flag_meanings AREA_OR_POINT
    _CRS crs crs_wkt spatial_ref transform GeoTransform proj:code proj:epsg proj:wkt2 proj:projjson
    proj:transform proj:shape proj:bbox spatial:transform spatial:transform_type spatial:shape
    spatial:bbox spatial:dimensions spatial:registration"""


class Resolution(NamedTuple):
    """Pixels per unit."""

    across: float
    down: float
    #: As in TIFF: 1 for none that is stated, 2 for the inch, and 3 for the centimetre.
    unit: int = 2

    @property
    def per_inch(self) -> tuple[float, float] | None:
        factor = {2: 1, 3: 2.54}.get(self.unit)
        return (self.across * factor, self.down * factor) if factor else None

    def scaled(self, across: float, down: float) -> Resolution:
        return Resolution(self.across * across, self.down * down, self.unit)


class Axis(NamedTuple):
    """Where the samples along an axis lie, on a stage or in time."""

    step: float = 1.0
    unit: str | None = None
    #: The centre of the first sample, and its outer edge if the file gives a position.
    centre: float = 0.0
    edge: float | None = None

    def resampled(self, scale: float, first: float = 0) -> Axis:
        """With ``scale`` samples for each one, from sample ``first`` on."""
        centre = self.centre + (first - 0.5 + 0.5 / scale) * self.step
        edge = (self.edge or 0) + first * self.step if first else self.edge
        return Axis(self.step / scale, self.unit, centre, edge)


class Channel(NamedTuple):
    name: str | None = None
    #: As RRGGBB.
    color: str | None = None


class Page(NamedTuple):
    """One page of a document whose pages differ. The image is as large as the largest."""

    size: tuple[int, int]
    is_grey: bool
    resolution: Resolution | None
    orientation: int


@dataclass(frozen=True)
class Metadata:
    # How the image is shown.
    icc_profile: bytes | None = None
    resolution: Resolution | None = None
    #: As in EXIF. Pixels stay as they are stored, and the tag stays with them.
    orientation: int = 1
    #: Red, green, blue and alpha bytes for each value, where pixels are left as indices.
    palette: bytes = b""
    #: Where white is 2 ** bits - 1, and that is not the dtype's largest value.
    bits: int | None = None
    #: What the values were multiplied by, to change their dtype.
    value_gain: float = 1.0
    #: PNG's chunks and TIFF's tags for gamma, primaries and inks, as they are stored.
    png_color_chunks: bytes = b""
    tiff_color_tags: Directory = field(default_factory=dict)
    pages: tuple[Page, ...] = ()
    #: Of an animation: the number of loops, and then each frame's milliseconds.
    timing: tuple[int, ...] = ()

    # Who made it, when and where.
    #: Descriptive TIFF tags, with the EXIF and GPS directories.
    exif: Directory = field(default_factory=dict)
    #: For each page of a document, if they differ: those tags, its colour tags and its profile.
    page_tags: tuple[Directory, ...] = ()
    xmp: bytes = b""
    #: Photoshop's resources by number. IPTC is one of them.
    photoshop: dict[int, bytes] = field(default_factory=dict)
    #: PNG's text chunks. A JPEG's comment is "Comment".
    text: dict[str, str] = field(default_factory=dict)

    # What it measures.
    #: The names of the axes, if the file gives them.
    axes: tuple[str, ...] | None = None
    #: GeoTIFF's and GDAL's tags by number, as text or tuples of numbers.
    geo_tags: dict[int, Any] = field(default_factory=dict)
    #: By letter: T, Z, Y and X.
    grid: dict[str, Axis] = field(default_factory=dict)
    channels: tuple[Channel, ...] = ()
    name: str | None = None
    #: The source's own record. Writers bring it up to date from the fields above.
    ome_xml: str = ""
    imagej: dict[str, Any] = field(default_factory=dict)
    fits: str = ""
    mrc: dict[str, Any] = field(default_factory=dict)
    ngff: dict[str, Any] = field(default_factory=dict)
    zarr_attributes: dict[str, Any] = field(default_factory=dict)
    #: A `netcdf.Description`.
    netcdf: Any = None
    #: An OME-Zarr's label images by name. They are enlarged along with it.
    label_images: dict[str, Any] = field(default_factory=dict)

    #: Things in the source that no output keeps, in words.
    unread: tuple[str, ...] = ()
    #: What made the file.
    software: str = ""

    def __post_init__(self) -> None:
        xmp.check_size(self.xmp)

    def displayed[Length: (int, float)](
        self, shape: tuple[Length, Length]
    ) -> tuple[Length, Length]:
        """The width and height of these stored rows and columns, once a viewer has turned them."""
        return shape if self.orientation >= 5 else shape[::-1]

    @property
    def is_georeferenced(self) -> bool:
        return geo.places_pixels(self.geo_tags)

    def enlarged(self, grid: Grid, software: str) -> Metadata:
        """For an enlargement that prints at its size and covers its ground."""
        down, across = grid.rows.scale, grid.columns.scale
        pages = tuple(
            page._replace(
                size=grid.over(Window.covering(page.size)).shape,
                resolution=page.resolution and page.resolution.scaled(across, down),
            )
            for page in self.pages
        )
        shown = grid  # XMP speaks of the first page.
        if pages:
            shown = Grid(
                *map(Span, (down, across), (0, 0), pages[0].size, self.pages[0].size, strict=True)
            )
        packet, lost = xmp.enlarged(self.xmp, shown, grid.is_whole)
        lost += ("the geolocation arrays",) * geo.has_geolocation(self.geo_tags)
        axes = self.pixel_grid()
        for letter, span in (("Y", grid.rows), ("X", grid.columns)):
            axes[letter] = axes[letter].resampled(span.scale, span.start)
        page_tags = tuple(stale.enlarged_tags(tags, grid, grid.is_whole) for tags in self.page_tags)
        header, uncarried = wcs.enlarged(self.fits, grid)
        return replace(
            self,
            fits=header,
            resolution=self.resolution and self.resolution.scaled(across, down),
            pages=pages,
            exif=stale.enlarged_tags(self.exif, grid, grid.is_whole),
            page_tags=page_tags,
            xmp=packet,
            photoshop=stale.fresh_resources(self.photoshop, grid.is_whole),
            text=stale.fresh_text(self.text),
            geo_tags=geo.enlarged_tags(self.geo_tags, grid),
            grid=axes,
            zarr_attributes=geo.enlarged_attributes(self.zarr_attributes, grid),
            unread=self.unread + lost + uncarried,
            software=software,
        )

    def pixel_grid(self) -> dict[str, Axis]:
        """`grid`, with X and Y from the resolution if it lacks them."""
        per_inch = self.resolution and self.resolution.per_inch
        steps = [Axis(25_400 / n, "micrometer") for n in per_inch or ()]
        return dict(zip("XY", steps or [Axis(), Axis()], strict=True)) | self.grid

    def stripped(self) -> Metadata:
        """With only what is known to be harmless: how the image is shown, and what it measures."""
        return Metadata(
            **_only(vars(self), _HARMLESS),
            page_tags=tuple(
                {code: field for code, field in page.items() if code in COLOR_TAGS}
                for page in self.page_tags
            ),
            geo_tags=geo.without_free_text(self.geo_tags),
            fits=wcs.stripped(self.fits),
            mrc=_only(self.mrc, "order angles is_volume section"),
            netcdf=self.netcdf and self.netcdf.stripped(),
            imagej=_only(self.imagej, _HARMLESS_IN_IMAGEJ),
            zarr_attributes=_only(self.zarr_attributes, _HARMLESS_ATTRIBUTES),
        )


def _only(fields: dict[str, Any], names: str) -> dict[str, Any]:
    kept = set(names.split())
    return {name: value for name, value in fields.items() if name in kept}


def resolution_of(grid: dict[str, Axis]) -> Resolution | None:
    """Pixels per centimetre, if both axes have a unit."""
    axes = [grid.get(letter, Axis()) for letter in "XY"]
    metres = [abs(axis.step) * UNITS[axis.unit][1] for axis in axes if axis.unit in UNITS]
    return (
        Resolution(0.01 / metres[0], 0.01 / metres[1], 3)
        if len(metres) == 2 and all(metres)
        else None
    )
