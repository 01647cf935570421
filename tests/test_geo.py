"""Remote sensing, with GDAL as the reference."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import zarr
from rasterio.control import GroundControlPoint
from rasterio.enums import MaskFlags
from rasterio.rpc import RPC
from rasterio.transform import Affine, AffineTransformer, GCPTransformer, RPCTransformer
from rio_cogeo.cogeo import cog_validate

from dasksr import DasksrError, upscale, upscale_file
from dasksr.stages import tile

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

TRANSFORM = Affine(30, 0, 5e5, 0, -30, 4e6)
MAPPED = {"crs": "EPSG:32612", "transform": TRANSFORM}
_ONE, _LATITUDE, _LONGITUDE = np.eye(20)[[0, 2, 1]].tolist()
PLACES = {
    "upright": MAPPED,
    "rotated": MAPPED | {"transform": TRANSFORM @ Affine.rotation(20)},
    "gcps": {
        "crs": "EPSG:4326",
        "gcps": [
            GroundControlPoint(*p, p[1] / 9, -p[0] / 7) for p in [(0, 0), (10.5, 40), (39, 7)]
        ],
    },
    "rpcs": {
        "rpcs": RPC(0, 100, 40, 0.1, _ONE, _LATITUDE, 20, 20, -110, 0.1, _ONE, _LONGITUDE, 24, 24)
    },
}


def write(path, pixels, point=False, mask=None, driver="GTiff", **profile):
    bands = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    with rasterio.open(path, "w", driver, *bands.shape[::-1], dtype=bands.dtype, **profile) as file:
        file.write(bands)
        if point:
            file.update_tags(AREA_OR_POINT="Point")
        if mask is not None:
            file.write_mask(mask)
    return path


def read(path, **options):
    with rasterio.open(path) as dataset:
        return np.moveaxis(dataset.read(**options), 0, -1)


def dot_position(path):
    """The centre of brightness on the ground, and the ground's size of one pixel."""
    with rasterio.open(path) as file:
        weights = file.read(1).astype(float) - 1000
        row, column = ((axis * weights).sum() / weights.sum() for axis in np.indices(file.shape))
        if file.rpcs:
            mapping = RPCTransformer(file.rpcs, RPC_PIXEL_ERROR_THRESHOLD=1e-4)
        else:
            mapping = (
                GCPTransformer(file.gcps[0]) if file.gcps[0] else AffineTransformer(file.transform)
            )
    with mapping:
        here, beside = (np.array(mapping.xy(row, column + step)) for step in (0, 1))
    return here, np.linalg.norm(beside - here)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("point", [False, True])
@pytest.mark.parametrize(("scale", "region"), [(2, None), (3, (9, 4, 30, 31))])
def test_a_bright_dot_stays_where_it_is_on_the_ground(scale, region, point, place, tmp_path):
    y, x = np.indices((40, 48))
    dot = (1000 + 9000 * np.exp(-((y - 19.3) ** 2 + (x - 25.6) ** 2) / 6)).astype(np.float32)
    source = write(tmp_path / "in.tif", dot, point, **PLACES[place])
    assert upscale_file(source, tmp_path / "out.tif", scale, region=region).dropped == ()
    (before, pixel), (after, _) = dot_position(source), dot_position(tmp_path / "out.tif")
    assert np.linalg.norm(after - before) < 0.05 * pixel
    with rasterio.open(source) as old, rasterio.open(tmp_path / "out.tif") as new:
        assert (new.crs, new.gcps[1], new.tags()["TIFFTAG_SOFTWARE"][:6]) == (
            old.crs,
            old.gcps[1],
            "dasksr",
        )
        if region is None and place in ("upright", "rotated"):
            assert new.bounds == pytest.approx(old.bounds, abs=1e-6)


@pytest.mark.parametrize("name", ["in.tif", "in.jp2"])
def test_a_region_has_the_pixels_of_the_full_run(name, photo, tmp_path):
    lossless = (
        {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100} if "jp2" in name else {}
    )
    source = write(tmp_path / name, photo[..., 0], **MAPPED, **lossless)
    report = upscale_file(source, tmp_path / "part.tif", region="31,50,70,41")
    assert report.shape == (82, 140)
    assert np.array_equal(
        read(tmp_path / "part.tif")[..., 0], upscale(photo[..., 0])[100:182, 62:202]
    )
    with rasterio.open(tmp_path / "part.tif") as part:
        assert (part.crs, part.bounds.left, part.bounds.top) == (
            MAPPED["crs"],
            *(TRANSFORM @ (31, 50)),
        )
    for region, cause in [
        ("100,0,33,5", "outside its 132 x 120"),
        ("1,2,3", "four"),
        ("0,0,0,1", "from 1"),
    ]:
        with pytest.raises(DasksrError, match=cause):
            upscale_file(source, tmp_path / "bad.tif", region=region)


@pytest.mark.parametrize("source", ["in.tif", "in.vrt"])
def test_a_cog_validates_and_keeps_band_metadata(source, photo, tmp_path):
    bands = np.tile(photo[..., [0, 1, 2, 0, 1]], (3, 3, 1)).astype(np.int16)
    with rasterio.open(
        write(tmp_path / "in.tif", bands, nodata=-999, interleave="band", **MAPPED), "r+"
    ) as file:
        file.descriptions = ("coastal", "<blue> & é", "green", "red", "nir")
        file.scales, file.offsets, file.units = [1e-4] * 5, [-0.1] * 5, ["W"] * 5
        file.update_tags(SENSOR="OLI")
        file.update_tags(1, STATISTICS_MAXIMUM=255, WAVELENGTH=443)
    rasterio.shutil.copy(tmp_path / "in.tif", tmp_path / "in.vrt", "VRT")
    upscale_file(tmp_path / source, out := tmp_path / "out.tif", cog=True)
    assert cog_validate(out, strict=True) == (True, [], [])
    with rasterio.open(tmp_path / "in.tif") as old, rasterio.open(out) as new:
        for name in (
            "descriptions",
            "scales",
            "offsets",
            "units",
            "nodata",
            "dtypes",
            "crs",
            "bounds",
        ):
            assert getattr(new, name) == getattr(old, name)
        assert (new.tags()["SENSOR"], new.tags(1)) == ("OLI", {"WAVELENGTH": "443"})
        assert (new.overviews(1), new.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == ([2, 4], "COG")
    assert np.array_equal(read(out), upscale(bands, channel_axis=-1))


def test_nodata_neither_bleeds_nor_spreads(photo, tmp_path):
    image = np.where(photo[..., :2] > 128, 170, 80).astype(np.uint8)
    gap = np.zeros(image.shape, bool)
    gap[40:70, 50:, 0] = gap[:9, :20, 1] = True
    results = []
    for nodata in (0, 255):
        write(tmp_path / "in.tif", np.where(gap, np.uint8(nodata), image), nodata=nodata)
        upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", overwrite=True, labels=False)
        results.append(read(tmp_path / "out.tif", masked=True))
        assert np.array_equal(results[-1].mask, gap.repeat(2, 0).repeat(2, 1))
    assert np.array_equal(*(result.filled(9) for result in results))


@pytest.mark.parametrize(
    ("internal", "bands", "target", "options"),
    [
        (True, slice(None), "out.cog.tif", {}),
        (True, 0, "out.tif", {}),
        (False, slice(None), "out.tif", {"compression": "jpeg", "pyramid": True}),
    ],
)
def test_a_mask_band_hides_what_is_under_it(internal, bands, target, options, photo, tmp_path):
    image = np.tile(photo, (2, 2, 1))[..., bands]
    valid = np.ones(image.shape[:2], bool)
    valid[35:, 101:] = False
    results = []
    for hidden in (0, 255):
        image[~valid] = hidden
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
            write(tmp_path / "in.tif", image, mask=valid, **MAPPED)
        report = upscale_file(tmp_path / "in.tif", tmp_path / target, overwrite=True, **options)
        assert (report.shape, report.dropped) == ((480, 528, *image.shape[2:]), ())
        with rasterio.open(tmp_path / target) as result:
            assert result.mask_flag_enums[0] == [MaskFlags.per_dataset]
            assert np.array_equal(result.read_masks(1) > 0, valid.repeat(2, 0).repeat(2, 1))
            results.append(result.read(masked=True).filled(0))
    assert np.array_equal(*results)
    if target == "out.cog.tif":
        assert cog_validate(tmp_path / target, strict=True) == (True, [], [])
        with rasterio.open(tmp_path / target, overview_level=0) as overview:
            assert np.array_equal(overview.read_masks(1) > 0, valid)


def test_tiles_without_data_skip_the_model(monkeypatch, tmp_path):
    image = np.zeros((256, 256), np.uint8)
    image[:20, :20] = 7
    calls, run = [], tile.Model.__call__
    monkeypatch.setattr(tile.Model, "__call__", lambda *a: calls.append(1) or run(*a))
    upscale_file(write(tmp_path / "in.tif", image, nodata=0), tmp_path / "out.tif", tile=64)
    assert len(calls) == 1
    assert np.array_equal(read(tmp_path / "out.tif")[..., 0], image.repeat(2, 0).repeat(2, 1))


def test_a_class_map_keeps_its_classes_and_palette(cli, tmp_path):
    classes = np.random.default_rng(0).choice(np.array([0, 3, 9], np.uint8), (150, 140))
    palette = {0: (0, 0, 0, 0), 3: (10, 200, 30, 255), 9: (1, 2, 250, 255)}
    with rasterio.open(write(tmp_path / "in.tif", classes, nodata=0, **MAPPED), "r+") as file:
        file.write_colormap(1, palette)
    assert "nearest neighbour" in cli("upscale", "in.tif", "out.cog.tif").stdout
    with rasterio.open(tmp_path / "out.cog.tif") as result:
        assert np.array_equal(result.read(1), classes.repeat(2, 0).repeat(2, 1))
        assert {value: result.colormap(1)[value] for value in palette} == palette
    with rasterio.open(tmp_path / "out.cog.tif", overview_level=0) as overview:
        assert np.array_equal(overview.read(1), classes)
    with pytest.raises(DasksrError, match="JPEG cannot hold this palette"):
        upscale_file(tmp_path / "in.tif", tmp_path / "out.jpg", strip_metadata=True)
    report = upscale_file(tmp_path / "in.tif", tmp_path / "colors.tif", labels=False)
    assert (report.labels, report.shape) == (False, (300, 280, 3))
    with rasterio.open(tmp_path / "colors.tif") as result:
        assert np.array_equal(result.dataset_mask() > 0, classes.repeat(2, 0).repeat(2, 1) > 0)


def test_wide_integers_are_labels_unless_told_otherwise(photo, tmp_path):
    source = write(tmp_path / "in.tif", image := photo[..., 0].astype(np.int32))
    assert upscale_file(source, tmp_path / "a.tif").labels
    assert not upscale_file(source, tmp_path / "b.tif", labels=False).labels
    with pytest.raises(DasksrError, match="new classes"):
        upscale_file(source, tmp_path / "out.jpg", dtype="uint8")
    assert np.array_equal(read(tmp_path / "a.tif")[..., 0], image.repeat(2, 0).repeat(2, 1))
    assert np.array_equal(read(tmp_path / "b.tif")[..., 0], upscale(image))


@pytest.mark.parametrize(
    ("driver", "name"), [("PNG", "in.png"), ("JPEG", "in.jpg"), ("GTiff", "in.tif")]
)
def test_side_car_files_place_the_image(driver, name, photo, tmp_path):
    options = {"profile": "baseline"} if driver == "GTiff" else {}
    write(tmp_path / name, photo, driver=driver, **MAPPED, **options)
    assert (tmp_path / f"{name}.aux.xml").exists()
    assert upscale_file(tmp_path / name, tmp_path / "a.tif").dropped == ()
    (tmp_path / f"{name}.aux.xml").unlink()
    (tmp_path / f"in.{name[3]}{name[-1]}w").write_text("2\r\n0\r\n0\r\n-2\r\n101\r\n49\r\n")
    upscale_file(tmp_path / name, tmp_path / "b.tif")
    with rasterio.open(tmp_path / "a.tif") as first, rasterio.open(tmp_path / "b.tif") as second:
        assert (first.crs, first.transform) == (MAPPED["crs"], TRANSFORM @ Affine.scale(0.5))
        assert second.transform == Affine(1, 0, 100, 0, -1, 50)


def test_a_projection_without_geotiff_keys_is_kept(photo, tmp_path):
    crs = rasterio.CRS.from_proj4("+proj=eqearth +datum=WGS84 +lon_0=7")
    upscale_file(
        write(tmp_path / "in.tif", photo[:9, :9], crs=crs, transform=TRANSFORM),
        tmp_path / "out.tif",
    )
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.crs.to_dict() == crs.to_dict()


def test_georeferencing_survives_a_zarr_array(photo, tmp_path):
    upscale_file(write(tmp_path / "in.tif", photo[:20, :20], **MAPPED), tmp_path / "out.zarr")
    attributes = zarr.open_array(tmp_path / "out.zarr").attrs
    assert attributes["spatial:transform"] == list(TRANSFORM @ Affine.scale(0.5))[:6]
    assert rasterio.CRS.from_wkt(attributes["proj:wkt2"]) == MAPPED["crs"]
    assert upscale_file(tmp_path / "out.zarr", tmp_path / "again.tif").dropped == ()
    with rasterio.open(tmp_path / "again.tif") as again:
        assert (again.crs, again.transform) == (MAPPED["crs"], TRANSFORM @ Affine.scale(0.25))
    with pytest.raises(DasksrError, match="OME-Zarr cannot hold georeferencing"):
        upscale_file(tmp_path / "in.tif", tmp_path / "out.ome.zarr")


def test_a_vrt_guards_its_sources(photo, tmp_path):
    rasterio.shutil.copy(
        source := write(tmp_path / "in.tif", photo), vrt := tmp_path / "in.vrt", "VRT"
    )
    with pytest.raises(DasksrError, match="the destination is the source"):
        upscale_file(vrt, source, overwrite=True)
    source.unlink()
    with pytest.raises(DasksrError, match=r"in\.vrt: .*in\.tif"):
        upscale_file(vrt, tmp_path / "out.tif")
    vrt.write_text(vrt.read_text().replace("in.tif", "/vsicurl/http://127.0.0.1:9/in.tif"))
    with pytest.raises(DasksrError, match="network"):
        upscale_file(vrt, tmp_path / "out.tif")


def test_dtype_keeps_the_values_of_data_or_fails(photo, tmp_path):
    counts = photo[:30, :30, 0] * np.uint16(16)
    source = write(tmp_path / "in.tif", counts, nodata=65535, **MAPPED)
    upscale_file(source, tmp_path / "out.tif", dtype="float32")
    assert np.array_equal(read(tmp_path / "out.tif")[..., 0], upscale(counts.astype(np.float32)))
    with pytest.raises(DasksrError, match="int16 cannot hold its nodata value"):
        upscale_file(source, tmp_path / "bad.tif", dtype=np.int16)
    with pytest.raises(DasksrError, match="uint8 cannot hold its value"):
        upscale_file(write(source, counts, **MAPPED), tmp_path / "bad.tif", dtype="uint8")


@pytest.mark.parametrize("bands", [1, 2])
@pytest.mark.parametrize("tiled", [False, True])
def test_lerc_keeps_its_missing_pixels(bands, tiled, photo, tmp_path):
    heights = photo[:20, :30, :bands].astype(np.float32)
    heights[5:9, 10:, 0] = np.nan
    source = write(tmp_path / "in.tif", heights, compress="lerc_zstd", tiled=tiled, **MAPPED)
    upscale_file(source, out := tmp_path / "out.tif")
    assert np.array_equal(read(out), upscale(heights, channel_axis=-1), equal_nan=True)
    with rasterio.open(source) as before, rasterio.open(out) as after:
        assert (after.bounds, after.crs) == (before.bounds, before.crs)


@pytest.mark.parametrize(
    "profile",
    [
        {"compress": "jpeg", "interleave": "band"},
        {"compress": "jpeg", "photometric": "minisblack"},
        {"compress": "lerc"},
    ],
)
def test_bands_are_decoded_as_gdal_decodes_them(profile, photo, tmp_path):
    pixels = photo[:32, :32]
    if profile["compress"] == "lerc":  # It stores such an alpha as its mask.
        pixels = np.dstack([pixels, (pixels[..., 0] > 90) * np.uint8(255)])
    source = write(tmp_path / "in.tif", pixels, **profile, **MAPPED)
    upscale_file(source, tmp_path / "out.tif", labels=True)
    assert np.array_equal(read(tmp_path / "out.tif")[::2, ::2], read(source))


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_a_bilevel_map_keeps_its_values_and_its_look(photometric, photo, tmp_path):
    ink = (photo[:20, :30, 0] > 128).astype(np.uint8)
    source = write(tmp_path / "in.tif", ink, nbits=1, photometric=photometric, **MAPPED)
    upscale_file(source, tmp_path / "out.tif")
    with rasterio.open(source) as before, rasterio.open(tmp_path / "out.tif") as after:
        assert np.array_equal(after.read(1), ink.repeat(2, 0).repeat(2, 1))
        assert [after.colormap(1)[n] for n in (0, 1)] == [before.colormap(1)[n] for n in (0, 1)]
        shown = np.where(ink, before.colormap(1)[1][0], before.colormap(1)[0][0]).astype(np.uint8)
    upscale_file(source, tmp_path / "smooth.tif", labels=False)
    assert np.array_equal(read(tmp_path / "smooth.tif")[..., 0], upscale(shown))


def test_min_is_white_measurements_keep_their_values_and_nodata(photo, tmp_path):
    values = photo[:20, :30, 0].copy()
    values[:5] = 0
    for name in ("miniswhite", "minisblack"):
        source = write(tmp_path / "in.tif", values, photometric=name, nodata=0, **MAPPED)
        upscale_file(source, tmp_path / f"{name}.tif")
    assert np.array_equal(read(tmp_path / "miniswhite.tif"), read(tmp_path / "minisblack.tif"))
    with rasterio.open(tmp_path / "miniswhite.tif") as result:
        assert result.tags(ns="IMAGE_STRUCTURE")["MINISWHITE"] == "YES"


def test_a_side_cars_palette_makes_a_class_map(photo, tmp_path):
    source = write(tmp_path / "in.tif", photo[:20, :30, 0] // 64, **MAPPED)
    entries = "".join(f'<Entry c1="{n}" c2="80" c3="0" c4="255"/>' for n in range(4))
    (tmp_path / "in.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>0</NoDataValue>'
        "<CategoryNames><Category>water</Category></CategoryNames>"
        f"<ColorTable>{entries}</ColorTable></PAMRasterBand></PAMDataset>"
    )
    report = upscale_file(source, out := tmp_path / "out.tif")
    assert report.dropped == ("the classes' names and attribute table",)
    assert np.array_equal(read(out), read(source).repeat(2, 0).repeat(2, 1))
    with rasterio.open(out) as result:
        assert (result.nodata, result.colormap(1)[3]) == (0, (3, 80, 0, 255))


@pytest.mark.parametrize("name", ["in.prj", "in.PRJ"])
def test_a_world_file_takes_its_system_from_the_prj_file(name, photo, tmp_path):
    source = write(tmp_path / "in.png", photo[:20, :30], driver="PNG")
    (tmp_path / "in.pgw").write_text("30\n0\n0\n-30\n500015\n3999985\n")
    (tmp_path / name).write_text("Projection UTM\nZone 12\n")
    with pytest.raises(DasksrError, match=f"{name}: is not a coordinate system"):
        upscale_file(source, tmp_path / "out.tif")
    (tmp_path / name).write_text(rasterio.CRS.from_epsg(32612).to_wkt(version="WKT1_ESRI"))
    upscale_file(source, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert (result.crs.to_epsg(), result.transform) == (32612, TRANSFORM @ Affine.scale(0.5))


def test_a_nodata_colour_becomes_a_mask(photo, tmp_path):
    pixels, results = photo[:20, :30].clip(2), []
    for red in (0, 255):
        pixels[:5] = (red, 0, 1)
        with rasterio.open(write(tmp_path / "in.tif", pixels, **MAPPED), "r+") as file:
            file.update_tags(NODATA_VALUES=f"{red} 0 1")
        upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", overwrite=True)
        results.append(read(tmp_path / "out.tif", masked=True))
    assert results[0].mask[:10].all() and not results[0].mask[10:].any()
    assert np.array_equal(results[0][10:], results[1][10:])


@pytest.mark.parametrize("internal", [False, True])
def test_a_mask_band_beside_alpha_still_hides_its_pixels(internal, photo, tmp_path):
    seen = np.broadcast_to(np.arange(30) < 12, (20, 30))
    pixels = np.dstack([photo[:20, :30], np.full(seen.shape, 255, np.uint8)])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write(tmp_path / "in.tif", pixels, mask=seen, **MAPPED)
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert np.array_equal(result.read_masks(1) > 127, seen.repeat(2, 0).repeat(2, 1))
        assert not result.read_masks(1)[:, 26:].any()


def test_a_png_map_with_nodata_gains_no_band(photo, tmp_path):
    heights = photo[:20, :30, :1].astype(np.uint16)
    heights[:5] = 0
    for name, driver in (("png", "PNG"), ("tif", "GTiff")):
        source = write(tmp_path / f"in.{name}", heights, driver=driver, nodata=0, **MAPPED)
        upscale_file(source, tmp_path / f"{name}.tif")
    assert np.array_equal(read(tmp_path / "png.tif"), read(tmp_path / "tif.tif"))
    assert read(tmp_path / "png.tif", masked=True).mask[:10].all()


def test_a_side_car_of_statistics_costs_no_datum_or_domain(photo, tmp_path):
    place = MAPPED | {"crs": "EPSG:32612+5773", "geotiff_version": "1.0"}
    with rasterio.open(
        source := tmp_path / "in.tif", "w", "GTiff", 9, 9, 1, dtype="uint8", **place
    ) as file:
        file.write(photo[:9, :9, 0], 1)
        file.update_tags(ns="survey", pilot="A")
        file.update_tags(1, ns="IMAGERY", CENTRAL_WAVELENGTH_UM="0.66")
    with rasterio.open(source) as file:
        file.stats()
    assert (tmp_path / "in.tif.aux.xml").exists()
    assert upscale_file(source, tmp_path / "out.tif").dropped == ()
    with rasterio.open(tmp_path / "out.tif") as result:
        assert "EGM96" in result.crs.to_wkt()
        assert result.tags(ns="survey") == {"pilot": "A"}
        assert result.tags(1, ns="IMAGERY") == {"CENTRAL_WAVELENGTH_UM": "0.66"}


@pytest.mark.parametrize(
    ("name", "place"), [("in.tif", "upright"), ("in.tif", "rpcs"), ("in.jp2", "upright")]
)
def test_side_cars_that_are_left_behind_are_named(name, place, photo, tmp_path):
    profile = {"driver": "JP2OpenJPEG"} if name == "in.jp2" else {"rpb": True}
    source = write(tmp_path / name, photo[:20, :20], **PLACES[place] | profile)
    (tmp_path / "in.IMD").write_text('version = "28.3";\nnumRows = 20;\nEND;\n')
    (tmp_path / f"{name}.vat.dbf").touch()
    dropped = upscale_file(source, tmp_path / "out.tif").dropped
    assert dropped == ("the side-car in.IMD", f"the side-car {name}.vat.dbf")


@pytest.mark.parametrize("inches", [0, 3])
def test_a_position_on_the_page_is_named_as_dropped(inches, photo, tmp_path):
    tags = [(286, "2I", 1, (0, 1)), (287, "2I", 1, (inches, 1))]
    tifffile.imwrite(source := tmp_path / "in.tif", photo[:9, :9], extratags=tags)
    assert ("YPosition" in str(upscale_file(source, tmp_path / "out.tif").dropped)) == bool(inches)


@pytest.mark.parametrize("text", ["1.#QNAN", "-1.#IND", "-1.#INF", "-9999,5"])
def test_nodata_is_spelt_as_gdal_reads_it(text, photo, tmp_path):
    tags, pixels = [(42113, "s", 0, text)], photo[:9, :9, 0].astype(np.float32)
    tifffile.imwrite(source := tmp_path / "in.tif", pixels, extratags=tags)
    upscale_file(source, tmp_path / "out.tif")
    with rasterio.open(source) as before, rasterio.open(tmp_path / "out.tif") as after:
        np.testing.assert_equal(after.nodata, before.nodata)


@pytest.mark.parametrize("name", ["in.tif", "in.vrt"])
def test_a_swaths_geolocation_is_named_as_dropped(name, photo, tmp_path):
    with rasterio.open(write(tmp_path / "in.tif", photo[:9, :9]), "r+") as file:
        file.update_tags(ns="GEOLOCATION", X_DATASET="lon.tif", Y_DATASET="lat.tif")
    rasterio.shutil.copy(tmp_path / "in.tif", tmp_path / "in.vrt", driver="VRT")
    report = upscale_file(tmp_path / name, tmp_path / "out.tif")
    assert report.dropped == ("the geolocation arrays",)
    with rasterio.open(tmp_path / "out.tif") as result:
        assert not result.tags(ns="GEOLOCATION")


@pytest.mark.parametrize(
    ("crs", "name", "unit"), [("EPSG:32610", "WGS 84 / UTM zone 10N", "metre"), (None, None, None)]
)
def test_info_gives_the_pixel_size_and_its_unit(crs, name, unit, tmp_path):
    from conftest import geotiff

    from dasksr.reports.describe import describe

    turned = rasterio.Affine.rotation(30) @ rasterio.Affine.scale(2, -3)
    geotiff(tmp_path / "in.tif", np.zeros((1, 8, 8), "f4"), crs=crs, transform=turned)
    facts = describe(str(tmp_path / "in.tif"))
    assert (facts["pixel_size"], facts["crs"], facts["crs_unit"]) == ([2, 3], name, unit)
