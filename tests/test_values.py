"""Colour, alpha, ranges, flux and precision."""

import dask.array as da
import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from conftest import geotiff, read_pixels, textured
from PIL import Image

import dasksr
from dasksr import DasksrError


def each_band(image, **options):
    return np.dstack([dasksr.upscale(band, **options) for band in np.moveaxis(image, -1, 0)])


def through_file(source, name="out.tif", **options):
    dasksr.upscale_file(source, target := source.with_name(name), overwrite=True, **options)
    return read_pixels(target)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4", "f8"])
def test_deep_channels_are_joined_only_on_request(dtype, photo):
    image = photo[:30, :40].astype(dtype)
    assert np.array_equal(dasksr.upscale(image), each_band(image))
    joined = dasksr.upscale(image, color="rgb").clip(0, 255)
    assert np.abs(joined - dasksr.upscale(photo[:30, :40])).mean() < 0.3
    assert np.abs(joined - each_band(image)).mean() > 0.3


def test_which_files_are_joined(photo, tmp_path):
    image, source = photo[:30, :40], tmp_path / "in.tif"
    deep = image * np.uint16(257)
    imagecodecs.imwrite(tmp_path / "in.png", deep)
    assert np.array_equal(through_file(tmp_path / "in.png"), dasksr.upscale(deep, color="rgb"))
    tifffile.imwrite(source, deep)
    assert np.array_equal(through_file(source), each_band(deep))
    assert np.array_equal(through_file(source, color="rgb"), dasksr.upscale(deep, color="rgb"))
    tifffile.imwrite(source, image)
    assert np.array_equal(through_file(source, color="bands"), each_band(image))
    planes = np.moveaxis(image, -1, 0)
    tifffile.imwrite(source, planes, photometric="rgb", planarconfig="separate")
    assert np.array_equal(np.dstack(through_file(source)), each_band(image))
    geotiff(source, planes, interleave="band")
    assert np.array_equal(np.dstack(through_file(source)), dasksr.upscale(image))
    with rasterio.open(source, "r+") as file:
        file.descriptions = "DAPI", "GFP", "Cy5"
    assert np.array_equal(np.dstack(through_file(source)), each_band(image))
    stains = xr.DataArray(image, {"c": ["DAPI", "GFP", "Cy5"]}, ("y", "x", "c"))
    assert np.array_equal(dasksr.upscale(stains), each_band(image))


def cut_out(colour=(255, 255, 255)):
    y, x = np.mgrid[:48, :48] - 23.5
    alpha = np.round(255 * np.clip(16.5 - np.hypot(y, x), 0, 1))
    return np.dstack([np.broadcast_to(colour, (48, 48, 3)), alpha]).astype("u1")


@pytest.mark.parametrize("model", ["general", "sparse"])
def test_alpha_is_one_smooth_outline(model):
    picture = cut_out((200, 30, 90))
    picture[picture[..., 3] == 0, :3] = 0, 255, 0
    large = dasksr.upscale(picture, 4, model, alpha=True)
    y, x = np.mgrid[:192, :192] - 95.5
    depth = 64 - np.hypot(y, x)
    assert (large[depth > 10, 3] == 255).all() and (large[depth < -10, 3] == 0).all()
    assert np.abs((large[..., 3] > 127) * 1 - (depth > 0))[np.abs(depth) > 1].max() == 0
    assert np.abs(large[large[..., 3] > 0, :3] - np.array([200, 30, 90])).max() <= 1


def test_hidden_colour_is_enlarged_and_shows_nowhere(photo):
    picture = np.dstack([photo[:48, :48], cut_out()[..., 3]])
    other = np.where(picture[..., 3:] == 0, 0, picture)
    first, second = (dasksr.upscale(image, alpha=True) for image in (picture, other))
    assert np.array_equal(first[..., 3], second[..., 3])
    seen = first[..., 3] > 0
    assert np.array_equal(first[seen], second[seen])
    assert np.array_equal(first[~seen, :3], dasksr.upscale(photo[:48, :48])[~seen])


def test_colour_counts_by_its_alpha():
    picture = np.zeros((32, 32, 4), "u1")
    picture[..., 3], picture[8:24, 8:24] = 3, 255
    large = Image.fromarray(dasksr.upscale(picture, 3, alpha=True))
    shown = Image.alpha_composite(Image.new("RGBA", large.size, "white"), large)
    assert np.asarray(shown).min() >= 240


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_alpha_has_no_seams(dtype, photo):
    picture = np.tile(np.dstack([photo[:48, :48], cut_out()[..., 3]]), (2, 4, 1))
    picture[:, 100:, 3] = 255
    picture = picture if dtype == "u1" else (picture / 255).astype(dtype)
    whole = dasksr.upscale(picture, alpha=True, tile=999, ibp_iterations=2)
    assert np.array_equal(dasksr.upscale(picture, alpha=True, tile=23, ibp_iterations=2), whole)


@pytest.mark.parametrize("target", ["out.tif", "out.png"])
def test_no_alpha_makes_four_bands(target, photo, cli, tmp_path):
    picture = np.dstack([photo[:48, :48], cut_out()[..., 3]])
    tifffile.imwrite(tmp_path / "in.tif", picture, extrasamples=["unassalpha"])
    assert cli("upscale", "in.tif", target, "--no-alpha", "--no-labels").returncode == 0
    assert np.array_equal(read_pixels(tmp_path / target), each_band(picture))
    if target == "out.tif":
        with tifffile.TiffFile(tmp_path / target) as file:
            assert file.pages.first.extrasamples == (0,)


def bright_square(top, dtype):
    band = textured((40, 40), 0, 9).astype(dtype)
    band[8:20, 8:20] = top - band[8:20, 8:20] % 2
    return band


@pytest.mark.parametrize(("bits", "dtype"), [(6, "u1"), (10, "u2"), (14, "u2")])
def test_a_declared_depth_is_kept_through_every_format(bits, dtype, tmp_path):
    band = bright_square(2**bits - 1, dtype)
    assert dasksr.upscale(band).max() >= 2**bits
    geotiff(tmp_path / "in.tif", band[None], nbits=bits)
    expected = dasksr.upscale(band, range=(0, 2**bits - 1))
    assert np.array_equal(through_file(tmp_path / "in.tif", "a.zarr"), expected)
    assert np.array_equal(through_file(tmp_path / "in.tif", "a.ome.tif"), expected)
    for source in ("a.zarr", "a.ome.tif"):
        dasksr.upscale_file(tmp_path / source, tmp_path / "b.cog.tif", overwrite=True)
        with rasterio.open(tmp_path / "b.cog.tif") as file:
            assert file.tags(1, "IMAGE_STRUCTURE")["NBITS"] == str(bits)
            assert np.array_equal(file.read(1), dasksr.upscale(expected, range=(0, 2**bits - 1)))


def test_significant_bits_hold_only_if_they_are_true(tmp_path):
    for top in (4095, 30_000):
        band = bright_square(top, "u2")
        tifffile.imwrite(tmp_path / "in.ome.tif", band, metadata={"SignificantBits": 12})
        expected = dasksr.upscale(band, range=(0, 4095) if top == 4095 else None)
        assert np.array_equal(through_file(tmp_path / "in.ome.tif", "out.png"), expected)
        assert np.array_equal(through_file(tmp_path / "in.ome.tif"), expected)
        assert ('Bits="12"' in tifffile.tiffcomment(tmp_path / "out.tif")) == (top == 4095)


def test_cf_ranges_hold_in_every_container(tmp_path):
    band = bright_square(100, "u1")
    band[30:, 30:] = 254  # A code for water, as MODIS has.
    expected = dasksr.upscale(band, range=(0, 100), nodata=254)
    assert {*expected[expected > 100]} == {254}
    for attributes in ({"valid_range": [0, 100]}, {"valid_min": 0, "valid_max": np.uint8(100)}):
        large = dasksr.upscale(xr.DataArray(band, dims=("y", "x"), attrs=attributes))
        assert np.array_equal(large, expected) and attributes.items() <= large.attrs.items()
    zarr.create_array(tmp_path / "in.zarr", data=band, attributes={"valid_range": [0, 100]})
    assert np.array_equal(through_file(tmp_path / "in.zarr"), expected)
    geotiff(tmp_path / "in.tif", band[None])
    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.update_tags(1, valid_range="{0,100}")
    assert np.array_equal(through_file(tmp_path / "in.tif"), expected)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.tags(1)["valid_range"] == "{0,100}"
    packing = {"valid_range": np.array([0, 100], "u1"), "scale_factor": 0.01}
    decoded = xr.decode_cf(xr.Dataset({"ice": (("y", "x"), band, packing)})).ice
    assert np.abs(dasksr.upscale(decoded).values * 100 - expected).max() <= 1


def test_output_is_negative_only_near_negative_input():
    field = np.full((60, 60), 0.2, "f4")
    field[10:13, 10:13], field[45:48, 45:48] = 5000, -70
    large = dasksr.upscale(field, 3)
    assert large[:120].min() >= 0 and large.min() < -60
    assert large.mean() == pytest.approx(field.mean(), rel=0.01)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("scene", ["spots", "float spots", "counts", "rare counts", "holes"])
def test_clipping_and_rounding_keep_the_flux(scene, scale):
    rng, image = np.random.default_rng(scale), np.zeros((128, 128), "u2")
    image[8::16, 8::16] = 3000
    if "counts" in scene:
        image = rng.poisson(0.02 if "rare" in scene else 0.4, (256, 256)).astype("u1")
    image = image.astype("f4") if "float" in scene else image
    large = ~dasksr.upscale(~image, scale) if scene == "holes" else dasksr.upscale(image, scale)
    assert large.mean(dtype="f8") == pytest.approx(image.mean(dtype="f8"), rel=0.01)


@pytest.mark.parametrize("model", ["general", "sparse"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 1.7e12), (1e35, 0), (1e200, 0), (1e-200, 0)])
def test_float64_keeps_its_detail(gain, offset, model):
    detail = textured((40, 90), 500, 700)
    large = dasksr.upscale(detail * gain + offset, model=model)
    errors = (large - offset) / gain - dasksr.upscale(detail, model=model)
    assert np.sqrt(np.mean(errors**2)) < 0.2
    lazy = da.from_array(detail * gain + offset, 30)
    assert np.array_equal(dasksr.upscale(lazy, model=model, tile=17), large)


def test_huge_values_are_data_unless_declared():
    detail = textured((30, 30), 1, 2).astype("f4")
    assert np.allclose(dasksr.upscale(detail * np.float32(1e37)) / 1e37, dasksr.upscale(detail))
    limit = np.finfo("f4").max
    assert np.isfinite(dasksr.upscale((detail - 1.5) * limit, ibp_iterations=2)).all()
    holed = np.where(np.eye(30), np.nan, detail)
    expected = np.nan_to_num(dasksr.upscale(holed), nan=-limit)
    for mark in (-limit, -3.4e38, -3.40282e38):  # As programs write it down.
        assert np.array_equal(
            dasksr.upscale(np.nan_to_num(holed, nan=-limit), nodata=mark), expected
        )


@pytest.mark.parametrize("mark", [2**64 - 1, 2**64 - 2, -(2**63) + 1])
def test_a_nodata_of_64_bits_stays_exact(mark, tmp_path):
    band = textured((20, 20), 10, 900).astype("u8" if mark > 0 else "i8")
    band[:5] = mark
    tifffile.imwrite(tmp_path / "in.tif", band, extratags=[(42113, "s", 0, str(mark))])
    large = through_file(tmp_path / "in.tif", labels=False)
    assert (large[:10] == mark).all() and large[10:].max() < 1200
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.pages.first.tags.valueof(42113) == str(mark)


def test_range_nodata_and_bands_on_the_command_line(cli, tmp_path):
    bands = textured((5, 30, 30), 100, 900).astype("i2")
    bands[:, :4] = -9999
    geotiff(tmp_path / "in.tif", bands)
    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.descriptions, file.scales = list("abcde"), [1, 2, 3, 4, 5]
    options = "--bands", "5,2", "--nodata", "-9999", "--range", "200,800"
    assert cli("upscale", "in.tif", "out.tif", *options).returncode == 0
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.descriptions, file.scales, file.nodata) == (("e", "b"), (5, 2), -9999)
        large = file.read()
    assert np.array_equal(
        large, dasksr.upscale(bands, bands=[5, 2], nodata=-9999, range=(200, 800))
    )
    assert (large[:, :8] == -9999).all()
    assert (large[:, 8:].min(), large.max()) == (200, 800)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_bands_of_a_stack(kind, tmp_path):
    stack, names = textured((2, 3, 20, 24), 0, 900).astype("u2"), ["DAPI", "GFP", "Cy5"]
    said = {"Channel": {"Name": names}} if kind == "ome" else {"Labels": [*"abcdef"]}
    tifffile.imwrite(tmp_path / "in.tif", stack, metadata={"axes": "ZCYX"} | said, **{kind: True})
    large = through_file(tmp_path / "in.tif", bands="3,1")
    assert np.array_equal(large, dasksr.upscale(stack[:, [2, 0]]))
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        if kind == "ome":
            described = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert [channel["Name"] for channel in described["Channel"]] == ["Cy5", "DAPI"]
        else:
            assert file.imagej_metadata["Labels"] == [*"cafd"]


def test_picked_bands_make_a_picture(tmp_path):
    bands = textured((20, 24, 4), 0, 255).astype("u1")
    tifffile.imwrite(tmp_path / "in.tif", bands, extrasamples=["unassalpha"])
    expected = each_band(bands)
    assert np.array_equal(
        through_file(tmp_path / "in.tif", "a.png", bands=[4, 1, 2]), expected[..., [3, 0, 1]]
    )
    assert np.array_equal(through_file(tmp_path / "in.tif", "a.png", bands=2), expected[..., 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bands": "0"}, "bands must be"),
        ({"bands": "2"}, "has no band 2"),
        ({"range": "5,1"}, "range must be"),
        ({"range": "300,400"}, "none of its valid values"),
        ({"nodata": "-1"}, "uint8 cannot hold"),
        ({"nodata": "0.5"}, "uint8 cannot hold"),
        ({"nodata": "x"}, "nodata must be"),
        ({"color": "rgb"}, "needs three channels"),
        ({"color": "hsv"}, "color must be"),
    ],
)
def test_bad_options(options, cause, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.eye(8, dtype="u1"))
    with pytest.raises(DasksrError, match=cause):
        dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", **options)
    assert not (tmp_path / "out.tif").exists()


def test_three_picked_bands_become_colours_in_another_dtype_too(photo, tmp_path):
    bands = np.moveaxis(photo[:40, :50, [0, 1, 2, 0]], -1, 0) * np.uint16(257)
    kinds = {"photometric": "minisblack", "planarconfig": "separate"}
    tifffile.imwrite(source := tmp_path / "in.tif", bands, **kinds)
    with pytest.raises(dasksr.InputError, match="pick one or three with --bands"):
        dasksr.upscale_file(source, tmp_path / "out.png")
    dasksr.upscale_file(source, tmp_path / "out.png", bands=[3, 2, 1], dtype="uint8")
    expected = dasksr.upscale(photo[:40, :50, ::-1], color="bands")
    assert np.array_equal(read_pixels(tmp_path / "out.png"), expected)
