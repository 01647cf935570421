"""Upscale every public sample file, and check each result with libraries that did not write it.

Source and result are read by the same outside reader. The result must be twice the size, look the
same once it is reduced again, and say the same of itself. Needs the `test` extra and exiftool.
"""

import json
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import ome_types
import openslide
import rasterio
import tensorstore
import tifffile
import zarr
from common import parse_arguments, print_table
from ome_zarr_models import open_ome_zarr
from PIL import Image, ImageOps, ImageSequence
from rasterio.transform import Affine, RPCTransformer
from scipy.ndimage import uniform_filter

import dasksr
from dasksr import formats
from dasksr.formats.folders import find_images

SCALE = 2
#: The most that a result, reduced again, may differ from its source: the mean absolute difference
#: as a share of the source's range. Hard edges that clip at black and white come to nearly 4%.
TOLERANCE = 0.05
#: What exiftool reports that describes the stored pixels, or that is checked on its own.
CHANGING = (
    "Width|Height|Length|Resolution|Software|Offset|Thumbnail|Strip|Tile|Bits|Compression|Sample|"
    "Photometric|Planar|Predictor|YCbCr|ReferenceBlack|FillOrder|Subfile|ColorMap|T6Options|"
    "JPEGTables|OtherImage|Preview|Pixel[XY]Dimension"
)
#: sRGB's gamma and primaries, which are what a PNG means when it says nothing.
SRGB = (2.2, 0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
PNG_FIELDS = ("Gamma", "White", "Red", "Green", "Blue", "Title", "Author", "Copyright", "Desc")


def expect(condition, problem):
    if not condition:
        raise AssertionError(problem)


def same_look(source, result):
    """Of arrays whose last two axes are rows and columns. NaN marks what is missing."""
    *lead, height, width = source.shape
    expect(result.shape == (*lead, height * SCALE, width * SCALE), f"shape {result.shape}")
    gaps = np.isnan(source)
    expect(np.array_equal(np.isnan(result), gaps.repeat(SCALE, -1).repeat(SCALE, -2)), "mask")
    if gaps.all():
        return 0
    reduced = result.reshape(*lead, height, SCALE, width, SCALE).mean((-3, -1))
    span = max(np.nanmax(source) - np.nanmin(source), np.nanmax(np.abs(source)), 1e-9)

    def distance(other):
        # Averaging is not the blur that a model inverts, so the finest detail is left out.
        difference = uniform_filter(np.nan_to_num(reduced - other), 3, axes=(-2, -1))
        return np.abs(difference[~gaps]).mean() / span

    expect((error := distance(source)) < TOLERANCE, f"differs by {error:.1%}")
    if not gaps.any():
        flipped = [np.flip(source, axis) for axis in range(source.ndim)]
        expect(error < min(map(distance, flipped)) + 0.002, "is mirrored, or its bands swapped")
    return error


def planes(pixels):
    return np.moveaxis(np.atleast_3d(pixels), -1, 0).astype(np.float32)


def shown(path):
    """Each page as a viewer shows it: turned, and blended over grey."""
    # By name, Pillow maps a plain TIFF into memory and then turns it twice.
    with path.open("rb") as file, Image.open(file) as picture:
        for page in ImageSequence.Iterator(picture):
            page = ImageOps.exif_transpose(page)
            if page.mode in ("1", "L"):
                yield planes(page.convert("L"))
                continue
            if page.mode in ("LAB", "CMYK"):
                page = page.convert("RGB")
            rgba = planes(page.convert("RGBA"))
            yield rgba[:3] * rgba[3] / 255 + 128 * (1 - rgba[3] / 255)


def stored(path):
    """For depths that Pillow would cut. Each channel is weighted by alpha."""
    if path.suffix == ".png":
        pixels = imagecodecs.png_decode(path.read_bytes())
    elif path.suffix == ".jp2":
        pixels = imagecodecs.jpeg2k_decode(path.read_bytes())
    else:
        with rasterio.open(path) as dataset:
            pixels = np.moveaxis(dataset.read(), 0, -1)
    values = planes(pixels)
    return values * values[-1] if len(values) in (2, 4) else values, pixels.dtype


def is_deep(path):
    if path.suffix in (".png", ".jp2"):
        return imagecodecs.imread(path).dtype.itemsize > 1
    return path.suffix.startswith(".tif") and tifffile.TiffFile(path).pages[0].bitspersample > 8


def exiftool(path):
    command = ["exiftool", "-json", "-n", "-G", "-a", "-b", path]
    fields = json.loads(subprocess.check_output(command))[0]
    for item in ElementTree.fromstring(fields.pop("EXIF:GDALMetadata", "<none/>")):
        fields[f"EXIF:GDAL's {sorted(item.items())}"] = item.text or ""
    return fields


def check_fields(source, result):
    before, after = exiftool(source), exiftool(result)
    for name, value in before.items():
        group, _, tag = name.partition(":")
        is_kept = group in ("EXIF", "XMP", "IPTC", "ICC_Profile", "MakerNotes")
        is_kept |= tag == "Comment" or (group == "PNG" and tag.startswith(PNG_FIELDS))
        is_kept &= not (group == "PNG" and value in SRGB)
        is_kept &= not str(value).startswith('{"shape"')  # tifffile's note of the old size.
        if is_kept and value != "" and not re.search(CHANGING, tag):
            expect(
                after.get(name) == value, f"{name} was {value!r:.40}, is {after.get(name)!r:.40}"
            )
    expect("dasksr" in after["EXIF:Software"], "no provenance")
    expect("ExifTool:Error" not in after, "exiftool rejects it")
    if source.suffix != ".jp2" and not is_deep(source):
        with Image.open(source) as old, Image.open(result) as new:
            expect(old.info.get("icc_profile") == new.info.get("icc_profile"), "ICC profile")
            if 1 < (dpi := old.info.get("dpi", (1, 1)))[0] < 10**9 and dpi != (72, 72):
                expect(
                    np.allclose(new.info["dpi"], np.multiply(dpi, SCALE).astype(float), 1e-3), "dpi"
                )


def check_picture(source, result):
    check_fields(source, result)
    if is_deep(source) or source.suffix == ".png":  # Pillow misreads transparency under 8 bits.
        (before, dtype), (after, new_dtype) = stored(source), stored(result)
        expect(dtype == new_dtype, f"dtype {new_dtype}")
        return same_look(before, after)
    expect(not is_deep(result), "dtype")
    return max(same_look(*pair) for pair in zip(shown(source), shown(result), strict=True))


def check_geo(source, result):
    with rasterio.open(source) as old, rasterio.open(result) as new:
        for name in ("dtypes", "colorinterp", "descriptions", "scales", "offsets", "nodatavals"):
            expect(str(getattr(old, name)) == str(getattr(new, name)), name)
        expect(old.mask_flag_enums == new.mask_flag_enums, "kind of mask")
        if points := old.gcps[0]:
            moved = [(p.row * SCALE, p.col * SCALE, p.x, p.y) for p in points]
            expect(np.allclose(moved, [(p.row, p.col, p.x, p.y) for p in new.gcps[0]]), "GCPs")
            expect(old.gcps[1] == new.gcps[1], "the GCPs' CRS")
        elif not old.transform.is_identity:
            expect(old.crs == new.crs, "CRS")
            expect(
                new.transform.almost_equals(old.transform @ Affine.scale(1 / SCALE), 1e-8),
                "transform",
            )
        if old.rpcs:
            ground = old.rpcs.long_off + 0.01, old.rpcs.lat_off - 0.02
            before, after = (RPCTransformer(d.rpcs).rowcol(*ground, op=float) for d in (old, new))
            expect(np.allclose(np.multiply(before, SCALE), after, 0, 0.01), "RPCs")
        if old.colorinterp[0].name == "palette":
            expect(old.colormap(1) == new.colormap(1), "palette")
            classes = old.read(1).repeat(SCALE, 0).repeat(SCALE, 1)
            expect(np.array_equal(classes, new.read(1)), "classes")
            return 0
        return same_look(
            *(d.read(masked=True).astype(np.float32).filled(np.nan) for d in (old, new))
        )


def check_ome_tiff(source, result):
    old, new = (ome_types.from_tiff(path, validate=True).images[0] for path in (source, result))
    for name in ("size_c", "size_z", "size_t", "type", "channels"):
        expect(getattr(old.pixels, name) == getattr(new.pixels, name), name)
    expect(old.name == new.name, "name")
    return same_look(*(tifffile.imread(path).astype(np.float32) for path in (source, result)))


def check_slide(source, result):
    old, new = map(openslide.OpenSlide, (source, result))
    sizes = [float(slide.properties["openslide.mpp-x"]) for slide in (old, new)]
    expect(np.isclose(sizes[0], sizes[1] * SCALE), "pixel size")
    expect(new.level_count > 1, "no pyramid")
    return same_look(*(planes(s.read_region((0, 0), 0, s.dimensions)) for s in (old, new)))


def check_ome_zarr(source, result):
    open_ome_zarr(zarr.open_group(result, mode="r"))
    found = []
    for path in (source / "0" if (source / "OME").exists() else source, result):
        group = zarr.open_group(path, mode="r")
        own = group.attrs.get("ome", group.attrs)
        image = own["multiscales"][0]
        level = image["datasets"][0]
        driver = "zarr3" if group.metadata.zarr_format == 3 else "zarr"
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(path / level["path"])}}
        pixels = tensorstore.open(spec).result()
        moves = {
            move["type"]: np.array(move[move["type"]])
            for move in level["coordinateTransformations"]
        }
        corner = (moves.get("translation", 0) - moves["scale"] / 2)[-2:]
        facts = [image["axes"], own.get("omero", {}).get("channels"), pixels.dtype]
        found.append((pixels, [*corner, *(moves["scale"] * pixels.shape)], facts))
    (before, old_box, old_facts), (after, new_box, new_facts) = found
    expect(np.allclose(old_box, new_box), "physical extent")
    expect(old_facts == new_facts, "axes, channels or dtype")
    if before.ndim == 2:
        return same_look(*(array.read().result().astype(np.float32) for array in (before, after)))
    picked = slice(None, None, 1 + before.size // 20_000_000)  # Of a large volume, some planes.
    return same_look(*(a[picked].read().result().astype(np.float32) for a in (before, after)))


def plan(source):
    """The result's suffix, the options and the check."""
    by_folder = {
        "geotiff": (".cog.tif", {}, check_geo),
        "ome-tiff": (".ome.tif", {}, check_ome_tiff),
        "ome-zarr": (".ome.zarr", {}, check_ome_zarr),
        "wsi": (".tif", {"pyramid": True}, check_slide),
        "jp2": (".tif", {}, check_picture),
    }
    return by_folder.get(source.parent.name, (source.suffix, {}, check_picture))


def main():
    arguments = parse_arguments(__doc__, model="general", only="*", megapixels=np.inf)
    warnings.simplefilter("ignore")
    Image.MAX_IMAGE_PIXELS = None
    counts = {"right": 0, "refused": 0, "WRONG": 0}

    def rows():
        for source in find_images(folder := arguments.data / "formats"):
            if not source.match(arguments.only):
                continue
            suffix, options, check = plan(source)
            with tempfile.TemporaryDirectory() as scratch:
                result, notes = Path(scratch, f"result{suffix}"), []
                try:
                    layout = formats.open_image(source).layout
                    if np.prod(layout.shape) / layout.channels > arguments.megapixels * 1e6:
                        yield source.relative_to(folder), "skipped", "over --megapixels"
                        continue
                    report = dasksr.upscale_file(source, result, SCALE, arguments.model, **options)
                    notes = [f"warns of {what}" for what in report.dropped]
                    verdict, notes = "right", [f"{check(source, result):.2%}", *notes]
                except dasksr.DasksrError as error:
                    verdict, notes = "refused", [str(error).removeprefix(f"{source}: ")]
                except Exception as error:
                    verdict, notes = "WRONG", [repr(error), *notes]
            counts[verdict] += 1
            yield source.relative_to(folder), verdict, "; ".join(notes)

    print_table(f"x{SCALE} by {arguments.model}", ["File", "Result", "Difference, notes"], rows())
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    sys.exit(counts["WRONG"] > 0 or counts["refused"] > 3)


if __name__ == "__main__":
    main()
