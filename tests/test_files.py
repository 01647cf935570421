"""Depths, layouts and paths, as other libraries write and read them."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from conftest import read_pixels
from PIL import Image, ImageCms, PngImagePlugin

import dasksr
from dasksr import DasksrError, formats, upscale
from dasksr.core.window import Window

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def upscale_file(src, dst, **options):
    report = dasksr.upscale_file(src, dst, **options)
    assert not list(dst.parent.glob(".dasksr-*"))
    return report


@pytest.mark.parametrize("suffix", [".png", ".tif", ".zarr"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [[1], [1, 0], [0, 1, 2], [0, 1, 2, 1]])
def test_png_keeps_its_depth_and_channels(bands, dtype, suffix, photo, tmp_path):
    image = np.ascontiguousarray(
        photo[:37, :45, bands].squeeze() * dtype(np.iinfo(dtype).max // 255)
    )
    imagecodecs.imwrite(tmp_path / "in.png", image)
    upscale_file(tmp_path / "in.png", out := tmp_path / f"out{suffix}")
    alpha = {"alpha": True, "channel_axis": -1} if len(bands) % 2 == 0 else {}
    assert np.array_equal(
        read_pixels(out), upscale(image, **alpha, color="rgb" if len(bands) > 2 else None)
    )
    before, after = (
        replace(formats.open_image(p).layout, joined=None) for p in (tmp_path / "in.png", out)
    )
    assert after == before.scaled(2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"rowsperstrip": 500, "compression": "zstd", "bigtiff": True},
        {"tile": (32, 48)},
        {"tile": (16, 16), "compression": "zlib", "planarconfig": "separate", "byteorder": ">"},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "rowsperstrip": 9, "compression": "packbits"},
    ],
)
def test_any_window_of_any_tiff_layout(options, photo, tmp_path):
    image = photo * np.uint16(251)
    stored = np.moveaxis(image, -1, 0) if "planarconfig" in options else image
    tifffile.imwrite(tmp_path / "in.tif", stored, photometric="rgb", **options)
    with formats.open_image(tmp_path / "in.tif").open() as read:
        for window in [Window(0, 0, 120, 132), Window(31, 47, 33, 49), Window(100, 5, 120, 132)]:
            assert np.array_equal(read((), window), image[window.slices])
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert np.array_equal(result.read(), np.moveaxis(upscale(image), -1, 0))
        assert (result.block_shapes[0], result.compression.name) == ((256, 256), "deflate")


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_stacks_of_every_dtype(dtype, suffix, tile, tmp_path):
    stack = np.random.default_rng(0).integers(0, 100, (2, 3, 18, 20)).astype(dtype)
    tifffile.imwrite(
        tmp_path / "in.tif", stack, photometric="minisblack", tile=tile, metadata={"axes": "ZCYX"}
    )
    upscale_file(tmp_path / "in.tif", out := tmp_path / f"out{suffix}")
    assert read_pixels(out).dtype == dtype
    assert np.array_equal(read_pixels(out), upscale(stack, labels=dtype in ("u4", "i8")))
    assert formats.open_image(out).metadata.axes == tuple("ZCYX")


def test_palette_bilevel_and_inverted_files_read_as_they_look(photo, tmp_path):
    looks = {
        "palette.tif": Image.fromarray(photo).quantize(50),
        "palette.png": Image.fromarray(photo).quantize(50),
        "bilevel.tif": Image.fromarray(photo).convert("1"),
        "bilevel.png": Image.fromarray(photo).convert("1"),
    }
    for name, picture in looks.items():
        picture.save(tmp_path / name)
    tifffile.imwrite(tmp_path / "inverted.tif", 255 - photo[..., 0], photometric="miniswhite")
    looks["inverted.tif"] = Image.fromarray(photo[..., 0])
    for name, picture in looks.items():
        upscale_file(tmp_path / name, out := tmp_path / f"{name}.tif")
        shown = np.asarray(picture.convert("RGB" if picture.mode == "P" else "L"))
        assert np.array_equal(read_pixels(out), upscale(shown)), name


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_to_jpeg(mode, photo, tmp_path):
    Image.fromarray(photo).convert(mode).save(tmp_path / "in.jpg", progressive=True)
    upscale_file(tmp_path / "in.jpg", tmp_path / "out.jpg")
    with Image.open(tmp_path / "in.jpg") as source, Image.open(tmp_path / "out.jpg") as result:
        assert result.mode == mode
        assert np.abs(np.asarray(result, float) - upscale(np.asarray(source))).mean() < 1.5


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.tif"])
@pytest.mark.parametrize("target", ["out.jpg", "out.png", "out.tif"])
def test_profile_resolution_and_orientation_are_kept(source, target, photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif.update({282: 300.0, 283: 300.0, 296: 2, 274: 6, 315: "A <b>&</b> B"})
    Image.fromarray(photo).save(tmp_path / source, icc_profile=profile, dpi=(300, 300), exif=exif)
    report = upscale_file(tmp_path / source, tmp_path / target)
    with Image.open(tmp_path / target) as result:
        assert result.info["icc_profile"] == profile
        assert result.info["dpi"] == pytest.approx((600, 600), abs=0.1)
        tags = result.getexif()
        assert (tags[274], tags[282]) == (6, pytest.approx(600, abs=0.1))
        assert report.model in tags[305]
        assert (tags[315], report.dropped) == (exif[315], ())


def test_zarr_axes_and_attributes(photo, tmp_path):
    cube = np.moveaxis(photo[:9, :5], -1, 0)
    names = ("band", "y", "x")
    zarr.create_array(
        tmp_path / "in.zarr", data=cube, dimension_names=names, attributes={"unit": "K"}
    )
    upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    result = zarr.open_array(tmp_path / "out.zarr")
    assert np.array_equal(result[...], [upscale(band) for band in cube])
    assert (result.attrs["unit"], result.metadata.dimension_names) == ("K", names)

    zarr.create_array(tmp_path / "bare.zarr", data=cube, zarr_format=2)
    with pytest.raises(DasksrError, match="--channel-axis"):
        upscale_file(tmp_path / "bare.zarr", tmp_path / "out.png")
    upscale_file(tmp_path / "bare.zarr", tmp_path / "out.png", channel_axis=0)
    assert np.array_equal(read_pixels(tmp_path / "out.png"), upscale(photo[:9, :5]))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_fill_value_is_missing_data(version, dtype, photo, tmp_path):
    heights = photo[:20, :20, 0].astype(np.float32)
    heights[5:9, 5:9] = np.nan
    encoding = {"h": {"_FillValue": -9999, "dtype": dtype}}
    dataset = xarray.Dataset({"h": (("y", "x"), heights)})
    dataset.to_zarr(tmp_path / "in.zarr", encoding=encoding, zarr_format=version)
    with pytest.raises(DasksrError, match=r"name one of its arrays, such as .*in\.zarr/h"):
        upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    upscale_file(tmp_path / "in.zarr" / "h", tmp_path / "out.zarr")
    expected = np.nan_to_num(upscale(heights), nan=-9999)
    np.testing.assert_allclose(read_pixels(tmp_path / "out.zarr"), expected, atol=0.9)
    upscale_file(tmp_path / "out.zarr", tmp_path / "again.tif")
    with rasterio.open(tmp_path / "again.tif") as again:
        assert again.read(1, masked=True).mask.sum() == 16 * 16


@pytest.mark.parametrize("name", ["图 [Q=1] %d", "a\nb\udcff"])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".zarr"])
def test_any_legal_path_works(name, suffix, photo, tmp_path):
    (folder := tmp_path / name).mkdir()
    source = folder / f"{name}.jpg"  # The content decides the format.
    source.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(photo[:9, :9])))
    upscale_file(source, first := folder / f"{name}{suffix}")
    upscale_file(first, tmp_path / "out.tif")
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), upscale(upscale(photo[:9, :9])))


@pytest.mark.parametrize(
    ("image", "target", "cause"),
    [
        (np.zeros((8, 8), np.uint16), "out.jpg", "JPEG cannot hold uint16"),
        (np.zeros((8, 8), np.float32), "out.png", "PNG cannot hold float32"),
        (np.zeros((8, 8, 4), np.uint8), "out.jpg", "alpha"),
        (np.zeros((5, 8, 8), np.uint8), "out.png", "stack"),
        (np.zeros((1, 40_000), np.uint8), "out.jpg", "65,500"),
        (np.zeros((8, 8), np.uint8), "out.bmp", "must end in"),
    ],
)
def test_an_output_that_cannot_hold_the_image_is_refused(image, target, cause, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", image)
    with pytest.raises(DasksrError, match=cause):
        upscale_file(tmp_path / "in.tif", tmp_path / target)
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"compression": "zlib"}, {"ome": True}])
def test_a_truncated_stack_is_never_read_as_a_shorter_one(options, photo, tmp_path):
    stack = np.stack([photo[:20, i : i + 24, 0] for i in range(5)])
    tifffile.imwrite(path := tmp_path / "in.tif", stack, **options)
    whole, refused = path.read_bytes(), 0
    for length in range(9, len(whole), 13):
        path.write_bytes(whole[:length])
        try:
            image = formats.open_image(path)
            with image.open() as read:
                frames = [
                    read(i, image.layout.bounds)[..., 0] for i in np.ndindex(image.layout.frames)
                ]
        except DasksrError as error:
            assert "truncated" in str(error)
            refused += 1
        else:
            assert np.array_equal(frames, stack)
    assert refused > 100


@pytest.mark.parametrize(
    ("dtype", "nodata", "options"),
    [
        ("float32", -3.4e38, {}),
        ("float32", np.nan, {}),
        ("int16", -9999, {}),
        ("uint8", 15, {"nbits": 4}),
    ],
)
def test_tiles_that_gdal_left_out_are_nodata(dtype, nodata, options, tmp_path):
    profile = {"dtype": dtype, "nodata": nodata, "tiled": True, "sparse_ok": True} | options
    with rasterio.open(tmp_path / "in.tif", "w", "GTiff", 300, 20, 1, **profile) as file:
        file.write(np.full((10, 10), 7, dtype), 1, window=((0, 10), (0, 10)))
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.read(1, masked=True).compressed() == pytest.approx([7] * 400)


@pytest.mark.parametrize(("resolution", "unit"), [((5, 10), 1), ((1e7, 1e7), 3), ((1e9, 1e9), 3)])
def test_a_microscopes_resolution_is_scaled_or_reported(resolution, unit, photo, tmp_path):
    tifffile.imwrite(
        tmp_path / "in.tif",
        photo[:9, :9],
        resolution=resolution,
        resolutionunit=unit,
        description="notes",
    )
    assert upscale_file(tmp_path / "in.tif", tmp_path / "out.tif").dropped == ()
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        page = result.pages[0]
        assert (page.resolution, page.resolutionunit) == (tuple(np.multiply(resolution, 2)), unit)
        assert page.description == "notes"
    dropped = upscale_file(tmp_path / "in.tif", tmp_path / "out.jpg").dropped
    assert dropped == (("the resolution",) if unit == 3 else ())


def test_png_gamma_is_kept_and_an_animation_is_refused(photo, tmp_path):
    picture, chunks = Image.fromarray(photo[:9, :9]), PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (250_000).to_bytes(4))
    picture.save(tmp_path / "in.png", pnginfo=chunks)
    assert upscale_file(tmp_path / "in.png", tmp_path / "out.png").dropped == ()
    with Image.open(tmp_path / "out.png") as result:
        assert result.info["gamma"] == 2.5
        assert np.array_equal(result, upscale(photo[:9, :9]))
    assert "gamma" in upscale_file(tmp_path / "in.png", tmp_path / "out.tif").dropped[0]
    picture.save(tmp_path / "film.png", save_all=True, append_images=[picture.rotate(90)])
    with pytest.raises(DasksrError, match="is an animated PNG"):
        upscale_file(tmp_path / "film.png", tmp_path / "film.tif")
