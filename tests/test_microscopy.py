"""OME-TIFF, OME-Zarr, ImageJ stacks and slides, checked by the OME tools and OpenSlide."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import ome_types
import openslide
import pytest
import tifffile
import xarray as xr
import zarr
from conftest import exiftool
from ome_types.model import UnitsLength, UnitsTime
from ome_zarr_models import open_ome_zarr
from scipy import constants

from dasksr import DasksrError, upscale, upscale_file
from dasksr.core.layout import Layout
from dasksr.core.metadata import ngff, ome
from dasksr.formats.zarr.chunks import Chunks


@pytest.fixture(scope="module")
def stack(photo):
    """Z, C, Y, X"""
    return np.moveaxis(
        np.stack([photo[:40, :50, :2], photo[40:80, :50, 1:]] * 2)[:3], -1, 1
    ) * np.uint16(9)


def write_ome_tiff(path, stack, **extra):
    planes = stack.size // (40 * 50)
    metadata = {
        "axes": "ZCYX",
        "Name": "<cells> & é",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 2.0,
        "Channel": {"Name": ["DAPI", "GFP"], "Color": [0x0000FFFF, 0x00FF00FF]},
        "Plane": {
            "PositionX": [1.5] * planes,
            "PositionXUnit": ["mm"] * planes,
            "ExposureTime": [0.1] * planes,
        },
    }
    tifffile.imwrite(path, stack, ome=True, metadata=metadata | extra)
    return path


def write_ome_zarr(path, pixels, axes, version="0.5", translation=None, **own):
    kinds = {"t": "time", "c": "channel"}
    listed = [
        {"name": a, "type": kinds.get(a, "space")} | ({} if a in kinds else {"unit": "micrometer"})
        for a in axes
    ]
    moves = [{"type": "scale", "scale": [1 if a in kinds else 0.5 for a in axes]}]
    moves += [{"type": "translation", "translation": translation}] if translation else []
    own["multiscales"] = [
        {"axes": listed, "datasets": [{"path": "s0", "coordinateTransformations": moves}]}
    ]
    attributes = {"ome": own | {"version": "0.5"}} if version == "0.5" else own
    group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2, attributes=attributes)
    group.create_array("s0", data=pixels)
    return group


def open_valid(path):
    group = zarr.open_group(path, mode="r")
    open_ome_zarr(group)
    own = group.attrs.get("ome", group.attrs)
    levels = [
        [np.array(move[move["type"]]) for move in level["coordinateTransformations"]]
        for level in own["multiscales"][0]["datasets"]
    ]
    return group, own, levels


@pytest.mark.parametrize("target", ["out.ome.tif", "out.tif"])
def test_ome_tiff_keeps_its_xml_and_follows_a_region(target, stack, tmp_path):
    source = write_ome_tiff(tmp_path / "in.ome.tif", stack)
    out = tmp_path / target
    assert upscale_file(source, out, region=(10, 0, 40, 40)).dropped == ()
    image = ome_types.from_tiff(out, validate=True).images[0]
    pixels = image.pixels
    assert (image.name, pixels.size_x, pixels.size_y) == ("<cells> & é", 80, 80)
    assert (pixels.physical_size_x, pixels.physical_size_y, pixels.physical_size_z) == (
        0.25,
        0.125,
        2,
    )
    assert [(c.name, c.color.as_hex()) for c in pixels.channels] == [
        ("DAPI", "#00f"),
        ("GFP", "#0f0"),
    ]
    assert {(p.position_x, p.exposure_time) for p in pixels.planes} == {(1.505, 0.1)}
    with tifffile.TiffFile(out) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", "ZCYX")
        assert np.array_equal(tiff.asarray(), upscale(stack)[..., 20:])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_tiff_to_ome_zarr_and_back(version, stack, tmp_path):
    source = write_ome_tiff(tmp_path / "in.ome.tif", stack)
    report = upscale_file(source, tmp_path / "out.ome.zarr", ome_version=version)
    assert report.dropped == ("the rest of the OME-XML",)
    group, own, [(steps, centres)] = open_valid(tmp_path / "out.ome.zarr")
    assert [axis["name"] for axis in own["multiscales"][0]["axes"]] == list("czyx")
    assert [(c["label"], c["color"]) for c in own["omero"]["channels"]] == [
        ("DAPI", "0000FF"),
        ("GFP", "00FF00"),
    ]
    assert (steps.tolist(), centres[-1]) == ([1, 2, 0.125, 0.25], pytest.approx(1500.125))
    assert np.array_equal(group["0"][...], upscale(stack).swapaxes(0, 1))

    out = tmp_path / "out.ome.tif"
    assert upscale_file(tmp_path / "out.ome.zarr", out).dropped == ()
    pixels = ome_types.from_tiff(out, validate=True).images[0].pixels
    assert (pixels.physical_size_x, pixels.physical_size_z, pixels.planes[0].position_x) == (
        0.125,
        2,
        1500,
    )
    assert [(c.name, c.color.as_hex()) for c in pixels.channels] == [
        ("DAPI", "#00f"),
        ("GFP", "#0f0"),
    ]
    assert np.array_equal(tifffile.imread(out), upscale(group["0"][...]))


@pytest.mark.parametrize(
    ("version", "scale", "region"), [("0.4", 2, None), ("0.5", 3, (20, 7, 180, 100))]
)
def test_a_bright_dot_keeps_its_stage_position_on_every_level(version, scale, region, tmp_path):
    y, x = np.indices((120, 300))
    dot = (9000 * np.exp(-((y - 59.3) ** 2 + (x - 125.6) ** 2) / 60)).astype(np.float32)
    write_ome_zarr(tmp_path / "in.zarr", dot, "yx", version, [100, -7])
    upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr", scale, region=region)
    group, _, levels = open_valid(tmp_path / "out.zarr")
    assert len(levels) == 3
    for number, (steps, centres) in enumerate(levels):
        weights = group[str(number)][...].astype(float)
        found = (
            np.array([(axis * weights).sum() for axis in np.indices(weights.shape)]) / weights.sum()
        )
        assert found * steps + centres == pytest.approx(
            [100 + 59.3 / 2, -7 + 125.6 / 2], abs=0.05 / 2
        )


def test_label_images_come_along_and_keep_their_classes(stack, tmp_path):
    cells = (stack[0, 0] // 500).astype(np.uint8)
    group = write_ome_zarr(tmp_path / "in.zarr", stack[0], "cyx")
    group.create_group("labels", attributes={"ome": {"version": "0.5", "labels": ["cells"]}})
    colors = {"image-label": {"colors": [{"label-value": 1, "rgba": [255, 0, 0, 255]}]}}
    write_ome_zarr(tmp_path / "in.zarr/labels/cells", cells, "yx", **colors)
    report = upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr", region=(5, 0, 45, 40))
    assert (report.labels, report.dropped) == (False, ())
    result, _, _ = open_valid(tmp_path / "out.zarr")
    assert np.array_equal(result["labels/cells/0"][...], cells[:, 5:].repeat(2, 0).repeat(2, 1))
    assert result["labels/cells"].attrs["ome"]["image-label"] == colors["image-label"]
    assert upscale_file(tmp_path / "in.zarr/labels/cells", tmp_path / "cells.zarr").labels
    assert (
        "the label images" in upscale_file(tmp_path / "in.zarr", tmp_path / "out.ome.tif").dropped
    )


def test_rgb_stays_rgb_through_ome_zarr(photo, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", small := photo[:20, :20])
    upscale_file(tmp_path / "in.tif", tmp_path / "out.ome.zarr", shard=True)
    open_valid(tmp_path / "out.ome.zarr")
    assert upscale_file(tmp_path / "out.ome.zarr", tmp_path / "out.ome.tif").dropped == ()
    assert np.array_equal(tifffile.imread(tmp_path / "out.ome.tif"), upscale(upscale(small)))
    pixels = ome_types.from_tiff(tmp_path / "out.ome.tif", validate=True).images[0].pixels
    assert (pixels.size_c, [c.samples_per_pixel for c in pixels.channels]) == (3, [3])


def test_bands_become_ome_channels(photo, tmp_path):
    bands = photo[:20, :24, [0, 1, 2, 0, 1]]
    tifffile.imwrite(tmp_path / "in.tif", bands, photometric="minisblack", planarconfig="contig")
    upscale_file(tmp_path / "in.tif", out := tmp_path / "out.ome.tif")
    assert len(ome_types.from_tiff(out, validate=True).images[0].pixels.channels) == 5
    assert np.array_equal(np.moveaxis(tifffile.imread(out), 0, -1), upscale(bands, channel_axis=-1))


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_of_several_files(companion, stack, tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    root = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:{}">{}</OME>'
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" '
        f'SizeX="50" SizeY="40" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image>'
    )
    (tmp_path / "set.companion.ome").write_text(root.format(9, image))
    pointer = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:9"/>'
    for c in range(2):
        xml = root.format(c, pointer if companion else image)
        tifffile.imwrite(tmp_path / f"c{c}.ome.tif", stack[0, c], description=xml, metadata=None)
    upscale_file(tmp_path / "c1.ome.tif", out := tmp_path / "out.ome.tif")
    ome_types.from_tiff(out, validate=True)
    assert np.array_equal(tifffile.imread(out), upscale(stack[0]))
    with pytest.raises(DasksrError, match="is the source"):
        upscale_file(tmp_path / "c1.ome.tif", tmp_path / "c0.ome.tif", overwrite=True)
    (tmp_path / "c0.ome.tif").unlink()
    with pytest.raises(DasksrError, match="missing"):
        upscale_file(tmp_path / "c1.ome.tif", out, overwrite=True)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif"])
def test_each_plane_of_a_stack_has_its_pyramid(name, stack, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.tile(stack, 3), metadata={"axes": "TCYX"})
    upscale_file(tmp_path / "in.tif", tmp_path / name, labels=True, pyramid=True)
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert [level.axes for level in tiff.series[0].levels] == ["TCYX"] * 2
        assert np.array_equal(tiff.series[0].levels[1].asarray(), np.tile(stack, 3))


@pytest.mark.parametrize("channel_axis", [None, 0, 2])
def test_chunks_of_many_planes_are_decoded_once(channel_axis, monkeypatch, tmp_path):
    volume = np.random.default_rng(0).integers(0, 999, (2, 11, 9, 20, 150), np.uint16)
    zarr.create_array(tmp_path / "in.zarr", data=volume, chunks=(2, 8, 9, 16, 100))
    reads, get = [], Chunks.read
    monkeypatch.setattr(Chunks, "read", lambda *a: reads.append(1) or get(*a))
    options = {"channel_axis": channel_axis, "labels": True, "tile": 128}
    upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr", **options)
    assert 0 < len(reads) <= 4 * {None: 22, 0: 11, 2: 4}[channel_axis]
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr")[..., ::2, ::2], volume)


def test_series_picks_one_of_several_images(stack, tmp_path):
    with tifffile.TiffWriter(source := tmp_path / "in.ome.tif") as tiff:
        tiff.write(stack[0], metadata={"axes": "CYX", "Name": "first"})
        tiff.write(stack[1, 0, :20], metadata={"axes": "YX", "Name": "second"})
    assert "--series" in upscale_file(source, tmp_path / "0.ome.tif").dropped[0]
    out = tmp_path / "1.ome.tif"
    assert upscale_file(source, out, series=1).dropped == ()
    assert [image.name for image in ome_types.from_tiff(out, validate=True).images] == ["second"]
    assert np.array_equal(tifffile.imread(out), upscale(stack[1, 0, :20]))
    with pytest.raises(DasksrError, match="has no series 2"):
        upscale_file(source, tmp_path / "2.tif", series=2)


@pytest.mark.parametrize("one_header", [False, True])
def test_an_imagej_stack_keeps_its_calibration(one_header, stack, tmp_path):
    tables = [np.tile(np.arange(256, dtype=np.uint8), (3, 1)) // (c + 1) for c in range(2)]
    settings = {"axes": "ZCYX", "unit": "um", "spacing": 3.5, "LUTs": tables, "Info": "notes"}
    tifffile.imwrite(
        source := tmp_path / "in.tif",
        stack,
        imagej=True,
        resolution=(4, 4),
        metadata=settings,
        truncate=one_header,
        byteorder=">",
    )
    assert upscale_file(source, tmp_path / "out.tif").dropped == ()
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        kept = tiff.imagej_metadata
        assert (tiff.series[0].axes, tiff.pages[0].resolution) == ("ZCYX", (8, 8))
        assert (kept["unit"], kept["spacing"], kept["Info"]) == ("um", 3.5, "notes")
        assert np.array_equal(kept["LUTs"], tables)
        assert np.array_equal(tiff.asarray(), upscale(stack))
    upscale_file(source, tmp_path / "out.ome.tif")
    pixels = ome_types.from_tiff(tmp_path / "out.ome.tif", validate=True).images[0].pixels
    assert (pixels.physical_size_x, pixels.physical_size_z, pixels.size_z) == (0.125, 3.5, 3)


def test_a_slide_becomes_a_pyramid_that_openslide_reads(photo, tmp_path):
    scan = np.tile(photo, (2, 3, 1))
    notes = "Aperio Image Library v11\r\n396x240 JPEG/RGB Q=90|AppMag = 20|MPP = 0.5|User = Ada"
    tifffile.imwrite(
        source := tmp_path / "in.svs",
        scan,
        tile=(240, 240),
        compression="jpeg",
        description=notes,
        metadata=None,
    )
    upscale_file(source, tmp_path / "out.tif", pyramid=True)
    with openslide.OpenSlide(tmp_path / "out.tif") as slide:
        assert slide.level_dimensions == ((792, 480), (396, 240), (198, 120))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.25)
        shown = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    assert np.array_equal(shown, upscale(tifffile.imread(source)))
    upscale_file(source, out := tmp_path / "out.ome.tif", compression="jpeg", strip_metadata=True)
    assert ome_types.from_tiff(out, validate=True).images[0].pixels.physical_size_x == 0.25
    with tifffile.TiffFile(out) as tiff, openslide.OpenSlide(out) as slide:
        assert (len(tiff.pages), len(tiff.pages[0].subifds), slide.dimensions) == (1, 2, (792, 480))
    assert (b"Ada" in out.read_bytes(), b"Ada" in (tmp_path / "out.tif").read_bytes()) == (
        False,
        True,
    )


def test_stripping_keeps_the_measurements(stack, tmp_path):
    source = write_ome_tiff(tmp_path / "in.ome.tif", stack, Description="patient 7")
    upscale_file(source, out := tmp_path / "out.tif", strip_metadata=True)
    image = ome_types.from_tiff(out, validate=True).images[0]
    assert (image.name, image.description, image.pixels.physical_size_x) == (None, None, 0.25)
    assert image.pixels.channels[0].name == "DAPI"


def test_imagejs_colours_and_pixel_size_reach_other_formats(photo, tmp_path):
    tables = [np.outer(color, np.arange(256)).astype(np.uint8) for color in ([0, 1, 0], [1, 0, 1])]
    planes, source = np.moveaxis(photo[:20, :20, :2], -1, 0), tmp_path / "in.tif"
    settings = {"axes": "CYX", "unit": "um", "mode": "composite", "LUTs": tables}
    tifffile.imwrite(source, planes, imagej=True, resolution=(2, 2), metadata=settings)
    upscale_file(source, tmp_path / "out.ome.zarr")
    shown = zarr.open_group(tmp_path / "out.ome.zarr", mode="r").attrs["ome"]["omero"]["channels"]
    assert [channel["color"] for channel in shown] == ["00FF00", "FF00FF"]
    tifffile.imwrite(source, planes[0], imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    upscale_file(source, tmp_path / "out.png")
    assert exiftool(tmp_path / "out.png")["PNG:PixelsPerUnitX"] == 4_000_000


def test_a_loosely_spelt_unit_is_understood_and_a_name_is_stripped(photo, tmp_path):
    sizes = {f"PhysicalSize{a}{k}": v for a in "XY" for k, v in (("", 0.5), ("Unit", "um"))}
    settings = sizes | {"Channel": {"Name": "DAPI"}}
    tifffile.imwrite(tmp_path / "in.ome.tif", photo[:9, :9, 0], metadata=settings)
    upscale_file(tmp_path / "in.ome.tif", store := tmp_path / "out.ome.zarr")
    group = zarr.open_group(store, mode="r+")
    described = group.attrs["ome"]
    assert described["multiscales"][0]["axes"][-1]["unit"] == "micrometer"
    described["omero"]["name"] = "patient 7"
    group.attrs["ome"] = described
    upscale_file(store, tmp_path / "bare.ome.zarr", strip_metadata=True)
    text = (tmp_path / "bare.ome.zarr" / "zarr.json").read_text()
    assert "DAPI" in text and "patient" not in text


@pytest.mark.parametrize("frames", [(1,), (1, 2, 1)])
def test_axes_of_length_one_are_kept(frames, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.ones((*frames, 20, 21), np.uint8))
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    assert tifffile.imread(tmp_path / "out.tif").shape == (*frames, 40, 42)


@pytest.mark.parametrize("mark", ["NaN", "-9999"])
def test_a_foreign_axis_is_reported_and_a_fill_value_may_be_text(mark, photo, tmp_path):
    cube = np.moveaxis(photo[:20, :20], -1, 0).astype(np.float32)
    cube[:, :5] = float(mark)
    described = {"dimension_names": ["wavelength", "y", "x"], "attributes": {"_FillValue": mark}}
    zarr.create_array(tmp_path / "in.zarr", data=cube, **described)
    report = upscale_file(tmp_path / "in.zarr", tmp_path / "out.ome.tif")
    assert report.dropped == ("the names of axes other than T, C and Z",)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.ome.tif")[:, :10], float(mark))


def test_imagejs_rows_may_have_a_unit_of_their_own(photo, tmp_path):
    settings, source = {"unit": "nm", "yunit": "um"}, tmp_path / "in.tif"
    tifffile.imwrite(source, photo[:9, :9, 0], imagej=True, resolution=(2, 2), metadata=settings)
    upscale_file(source, tmp_path / "out.ome.tif")
    pixels = ome_types.from_tiff(tmp_path / "out.ome.tif").images[0].pixels
    assert (pixels.physical_size_x_unit.value, pixels.physical_size_y_unit.value) == ("nm", "µm")


def test_the_other_members_of_an_ome_zarr_are_named_as_dropped(stack, tmp_path):
    write_ome_zarr(tmp_path / "in.zarr", stack[0], "cyx").create_group("tables")
    report = upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert report.dropped == ("the store's tables",)


def test_a_group_is_refused_with_the_name_of_its_image(stack, tmp_path):
    variables = {"signal": (("lat", "lon"), stack[0, 0]), "bounds": (("lat", "n"), np.eye(40, 2))}
    group = xr.Dataset(variables, {"lat": np.arange(40)})
    group.to_zarr(tmp_path / "in.zarr", consolidated=False)
    with pytest.raises(DasksrError, match=r"is a Zarr group; .* such as .*in\.zarr.signal$"):
        upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")


def test_an_enlarged_xarray_can_be_saved_and_enlarged_again(photo, tmp_path):
    once = upscale(xr.DataArray(photo[:9, :9, 0], dims=("y", "x"), name="signal"))
    once.to_zarr(tmp_path / "in.zarr", consolidated=False)
    upscale_file(tmp_path / "in.zarr/signal", tmp_path / "out.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), upscale(once.values))


def test_a_display_window_may_leave_its_limits_open(stack, tmp_path):
    window = {"min": None, "max": None, "start": 0, "end": 900}
    write_ome_zarr(
        tmp_path / "in.zarr", stack[0, 0], "yx", omero={"channels": [{"window": window}]}
    )
    upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    shown = zarr.open_group(tmp_path / "out.zarr", mode="r").attrs["ome"]["omero"]
    assert shown["channels"] == [{"window": window}]


def test_a_preview_is_not_taken_for_the_image_under_it(photo, tmp_path):
    with tifffile.TiffWriter(source := tmp_path / "in.tif") as file:
        file.write(photo[::8, ::8], subfiletype=1, subifds=1, metadata=None)
        file.write(photo, metadata=None)
    with pytest.raises(DasksrError, match=r"in\.tif: its page is a preview"):
        upscale_file(source, tmp_path / "out.tif")


def test_bands_picked_from_an_output_are_not_taken_for_its_colours(photo, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", photo[:9, :9])
    upscale_file(tmp_path / "in.tif", tmp_path / "rgb.zarr")
    rgb = zarr.open_array(tmp_path / "rgb.zarr", mode="r")
    zarr.create_array(tmp_path / "red.zarr", data=rgb[..., 0], attributes=dict(rgb.attrs))
    upscale_file(tmp_path / "red.zarr", tmp_path / "red.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "red.tif"), upscale(rgb[..., 0]))
    zarr.create_array(tmp_path / "two.zarr", data=rgb[..., :2], attributes=dict(rgb.attrs))
    with pytest.raises(DasksrError, match="say which axis holds the channels"):
        upscale_file(tmp_path / "two.zarr", tmp_path / "two.tif")


def test_stripping_keeps_only_known_parts_of_ome_xml(stack, tmp_path):
    xml = """<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"
      xmlns:lab="urn:SECRET" Creator="SECRET"><!-- SECRET -->
    <Experimenter ID="Experimenter:0" LastName="SECRET"/>
    <Instrument ID="urn:lsid:SECRET.org:Instrument:1"><Microscope Model="SECRET"/>
      <Laser ID="LightSource:SECRET" LotNumber="SECRET" Wavelength="488" WavelengthUnit="nm"/>
      <Objective ID="Objective:SECRET" SerialNumber="SECRET" LensNA="1.4"/>
      <Filter ID="Filter:SECRET" FilterWheel="SECRET"/></Instrument>
    <Image ID="Image:SECRET" Name="SECRET" lab:owner="SECRET">SECRET<lab:Note>SECRET</lab:Note>
      <InstrumentRef ID="urn:lsid:SECRET.org:Instrument:1"/>
      <ObjectiveSettings ID="Objective:SECRET"/>
      <ImagingEnvironment Temperature="37"><Map><M K="a">SECRET</M></Map></ImagingEnvironment>
      <StageLabel Name="SECRET"/>
      <Pixels ID="Pixels:SECRET" DimensionOrder="XYCZT" Type="uint16" SizeX="50" SizeY="40"
        SizeC="1" SizeZ="1" SizeT="1">
        <Channel ID="Channel:SECRET" Name="GFP"><LightSourceSettings ID="LightSource:SECRET"/>
          <LightPath><EmissionFilterRef ID="Filter:SECRET"/></LightPath></Channel>
        <TiffData/></Pixels></Image></OME>"""
    tifffile.imwrite(tmp_path / "in.ome.tif", stack[0, 0], description=xml, metadata=None)
    upscale_file(tmp_path / "in.ome.tif", out := tmp_path / "out.ome.tif", strip_metadata=True)
    assert b"SECRET" not in out.read_bytes()
    described = ome_types.from_tiff(out, validate=True)  # References to its parts are weak.
    [image] = described.images
    [channel] = image.pixels.channels
    assert (image.objective_settings.id, channel.light_source_settings.id) == (
        image.instrument_ref.ref.objectives[0].id,
        image.instrument_ref.ref.lasers[0].id,
    )
    assert channel.light_path.emission_filters[0].id == image.instrument_ref.ref.filters[0].id
    assert (image.instrument_ref.ref.objectives[0].lens_na, channel.name) == (1.4, "GFP")


def test_stripping_keeps_only_known_parts_of_ome_zarr(stack, tmp_path):
    window = {"min": 0, "max": 9, "start": 0, "end": 9}
    shown = {"label": "GFP", "color": "00FF00", "window": window}
    noted = shown | {"donor": "SECRET", "window": window | {"note": "SECRET"}}
    omero = {"meta": {"owner": "SECRET"}, "channels": [noted], "rdefs": {"defaultZ": "SECRET"}}
    group = write_ome_zarr(tmp_path / "in.zarr", stack[0, 0], "yx", omero=omero)
    group.create_group("labels", attributes={"ome": {"version": "0.5", "labels": ["cells"]}})
    colors = [{"label-value": 1, "rgba": [255, 0, 0, 255]}]
    own = {"colors": [colors[0] | {"by": "SECRET"}], "source": {"image": "SECRET"}}
    own["properties"] = [{"label-value": 1, "diagnosis": "SECRET"}]
    cells = np.ones((40, 50), np.uint8)
    write_ome_zarr(tmp_path / "in.zarr/labels/cells", cells, "yx", **{"image-label": own})
    upscale_file(tmp_path / "in.zarr", out := tmp_path / "out.zarr", strip_metadata=True)
    assert not any("SECRET" in path.read_text() for path in out.rglob("zarr.json"))
    result, kept, _ = open_valid(out)
    assert kept["omero"]["channels"] == [shown]
    assert result["labels/cells"].attrs["ome"]["image-label"] == {"colors": colors}


def test_every_unit_of_ome_xml_reaches_ome_zarr_and_comes_back():
    lengths = [unit for unit in UnitsLength if unit.value not in ("pixel", "reference frame")]
    layout, names = Layout((2, 9, 9), np.dtype("u1")), set()
    converted = {"dam": 10, "das": 10, "thou": 1e-3, "pt": 1 / 72, "li": 1 / 12}
    converted |= {"ua": constants.au, "ly": constants.light_year}
    for unit in (*lengths, *UnitsTime):
        field, axis = ("PhysicalSizeZ", "Z") if unit in lengths else ("TimeIncrement", "T")
        sizes = f'SizeC="1" SizeZ="1" SizeT="1" {field}="3" {field}Unit="{unit.value}"'
        xml = f'<OME><Image><Pixels DimensionOrder="XYCZT" {sizes}/></Image></OME>'
        metadata = replace(ome.read_xml(xml)[0], axes=(axis, "Y", "X"))
        own = ngff.describe(layout, metadata, 1, "0.4")
        names.add(name := own["multiscales"][0]["axes"][0]["unit"])
        again = ome.write_xml(layout, ngff.read_image("test", own)[1], False, None)
        pixels = ElementTree.fromstring(again).find("{*}Image/{*}Pixels")
        assert float(pixels.get(field)) == pytest.approx(3 * converted.get(unit.value, 1))
        if unit.value not in converted:
            assert (pixels.get(f"{field}Unit"), name) == (unit.value, unit.name.lower())
    assert len(names) == 26 + 23  # The lengths and the times that OME-Zarr lists.
