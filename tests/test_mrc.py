"""MRC, against mrcfile's own reader and validator."""

import warnings

import mrcfile
import numpy as np
import pytest
import tifffile
from conftest import textured

import dasksr

QUICK = {"model": "fast", "workers": 1}


def read(path):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "Setting the dtype on a NumPy array")  # mrcfile does.
        with mrcfile.open(path) as mrc:
            assert mrc.validate()
            return mrc.data.copy(), mrc.header.copy(), mrc.voxel_size.item()


@pytest.mark.parametrize(
    ("shape", "dtype", "compression"),
    [
        ((20, 30), "f4", None),
        ((3, 20, 30), ">i2", None),
        ((3, 20, 30), "i1", "gzip"),
        ((2, 3, 20, 30), "u2", None),
    ],
)
def test_pixels_voxels_and_origin(shape, dtype, compression, tmp_path):
    pixels = textured(shape, 0, 120).astype(dtype)
    with mrcfile.new(source := tmp_path / "in.mrc", pixels, compression) as mrc:
        mrc.voxel_size, mrc.header.origin = (2, 3, 5), (10, -20, 30)
        mrc.add_label("ribosome")
    report = dasksr.upscale_file(
        source, out := tmp_path / "out.mrc", region=(4, 2, 20, 10), **QUICK
    )
    found, header, voxel = read(out)
    expected = dasksr.upscale(pixels.astype(dtype.lstrip(">")), model="fast")
    assert np.array_equal(found, expected[..., 4:24, 8:48])
    assert voxel == (1, 1.5, 5) and not report.dropped
    assert header.origin.item() == (10 + 3.75 * 2, -20 + 1.75 * 3, 30)
    assert (header.dmin, header.dmax) == (found.min(), found.max())
    assert (header.dmean, header.rms) == pytest.approx((found.mean(), found.std()), rel=1e-5)
    assert header.label[1].strip() == b"ribosome"


def test_a_map_with_turned_axes_and_a_leaning_cell(tmp_path):
    with mrcfile.new(tmp_path / "in.map", textured((4, 20, 30), 0, 1).astype("f4")) as mrc:
        header = mrc.header
        header.mapc, header.mapr, header.maps, header.ispg = 2, 3, 1, 19
        header.mx, header.my, header.mz, header.cella = 10, 10, 10, (10, 20, 40)
        header.cellb, header.nxstart, header.nzstart = (90, 90, 60), 5, -3
    report = dasksr.upscale_file(tmp_path / "in.map", tmp_path / "out.mrc", **QUICK)
    _, header, voxel = read(tmp_path / "out.mrc")
    assert voxel == (1, 1, 2) and (header.mapc, header.mapr, header.maps) == (2, 3, 1)
    assert header.origin.item() == pytest.approx((-3 + 9.5 / 2, 9.5 * 0.75**0.5, -1))
    assert "symmetry" in report.dropped[0]


def test_a_stack_from_a_light_microscope(tmp_path):
    pixels = textured((5, 20, 30), 0, 255).astype("u1")
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 1.0}
    tifffile.imwrite(tmp_path / "in.ome.tif", pixels, metadata=sizes)
    dasksr.upscale_file(tmp_path / "in.ome.tif", tmp_path / "out.mrc", **QUICK)
    found, header, voxel = read(tmp_path / "out.mrc")
    assert np.array_equal(found, dasksr.upscale(pixels, model="fast"))
    assert voxel == (1000, 1000, 10_000) and header.ispg == 1
    assert [*dasksr.verify(tmp_path / "out.mrc").values()] == [None]


def test_old_unsigned_bytes_without_a_mark(tmp_path):
    pixels = textured((20, 30), 0, 255).astype("u1")
    with mrcfile.new(tmp_path / "in.mrc", pixels.view("i1")) as mrc:
        mrc.header.map, mrc.header.machst, mrc.header.dmax = b"", 0, 255
    found = dasksr.open(tmp_path / "in.mrc", model="fast")[...]
    assert np.array_equal(found, dasksr.upscale(pixels, model="fast"))


@pytest.mark.parametrize("place", [40, 20_000, -1])
def test_verify_finds_a_changed_byte_and_stripping_drops_labels(place, tmp_path):
    with mrcfile.new(tmp_path / "in.mrc", textured((20, 30), 0, 1).astype("f4")) as mrc:
        mrc.add_label("secret")
    dasksr.upscale_file(
        tmp_path / "in.mrc", out := tmp_path / "o.mrc", strip_metadata=True, **QUICK
    )
    assert [*dasksr.verify(out).values()] == [None]
    data = bytearray(out.read_bytes())
    assert b"secret" not in data
    data[place] ^= 1
    out.write_bytes(data)
    assert "is damaged" in dasksr.verify(out)[str(out)]


def test_refusals_name_their_cause(tmp_path):
    mrcfile.write(path := tmp_path / "in.mrc", np.ones((9, 9), "c8"))
    with pytest.raises(dasksr.InputError, match="complex MRC is not read"):
        dasksr.open(path, model="fast")
    mrcfile.write(path, np.ones((9, 9), "f4"), overwrite=True)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(dasksr.InputError, match="cut short"):
        dasksr.open(path, model="fast")


def test_isotropic_voxels_keep_a_particle_in_its_place(tmp_path):
    def centre(path):
        pixels, header, voxel = read(path)
        index = [np.average(places, weights=pixels) for places in np.indices(pixels.shape)[::-1]]
        return np.multiply(index, voxel) + header.origin.item()

    z, y, x = np.indices((16, 24, 28))
    particle = np.exp(-((z - 7.3) ** 2 + (y - 11.6) ** 2 + (x - 13.1) ** 2) / 6).astype("f4")
    with mrcfile.new(source := tmp_path / "in.mrc", particle) as mrc:
        mrc.voxel_size, mrc.header.origin = (3, 3, 5), (10, -20, 30)
    dasksr.upscale_file(source, out := tmp_path / "out.mrc", 1.5, isotropic=True, **QUICK)
    assert read(out)[2] == pytest.approx((2, 2, 2))
    assert centre(out) == pytest.approx(centre(source), abs=0.05 * 3)
