"""The public functions: `dasksr.open`, keywords, types, errors and the docstrings' examples."""

import doctest
import inspect
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import dask
import imagecodecs
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import tifffile
from conftest import geotiff, read_pixels, textured
from test_docs import lay_out_files

import dasksr
from dasksr.core.options import Options
from dasksr.methods.neighbor.method import NeighborSettings
from dasksr.methods.networks.upscaler import NetworkSettings
from dasksr.stages import enlarging

FUNCTIONS = [name for name in dasksr.__all__ if inspect.isfunction(getattr(dasksr, name))]


@pytest.fixture
def stack(tmp_path):
    pixels = textured((3, 2, 30, 41), 0, 900).astype("u2")
    sizes = {"axes": "ZCYX", "PhysicalSizeX": 0.6, "PhysicalSizeY": 0.6, "PhysicalSizeZ": 2}
    channels = {"Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(path := tmp_path / "in.ome.tif", pixels, metadata=sizes | channels)
    return path, pixels


def random_key(rng, shape):
    def part(length):
        start, stop = rng.integers(-length - 2, length + 2, 2).tolist()
        step = int(rng.choice([1, 1, 2, -1, -3]))
        number = int(rng.integers(-length, length))
        choices = [slice(None), number, slice(start, stop, step), slice(start, None, step)]
        return [*choices, [number, 0]][rng.integers(5)]

    key = [part(length) for length in shape[: rng.integers(1, len(shape) + 1)]]
    if rng.random() < 0.3:
        key = [..., *(part(length) for length in shape[-2:])]
    return tuple(key + [None] * (rng.random() < 0.2))


@pytest.mark.parametrize("kind", ["stack", "png"])
def test_any_slice_has_the_pixels_of_the_whole(kind, stack, photo):
    path, pixels = stack
    if kind == "png":
        imagecodecs.imwrite(path := path.with_name("in.png"), pixels := photo[:40, :50].copy())
    image, whole = dasksr.open(path, 3, "fast"), dasksr.upscale(pixels, 3, "fast")
    assert (image.shape, image.dtype, len(image)) == (whole.shape, whole.dtype, len(whole))
    rng = np.random.default_rng(0)
    for key in (random_key(rng, whole.shape) for _ in range(80)):
        assert np.array_equal(image[key], whole[key]), key
    assert np.array_equal(image, whole)
    assert np.array_equal(pickle.loads(pickle.dumps(image))[1], whole[1])
    with pytest.raises(IndexError):
        image[len(whole)]


def test_opening_computes_nothing_and_a_slice_only_its_window(photo, tmp_path, monkeypatch):
    real, computed = enlarging.upscale_block, []
    monkeypatch.setattr(enlarging, "upscale_block", lambda *a: computed.append(a[4]) or real(*a))
    tifffile.imwrite(tmp_path / "in.tif", np.tile(photo, (9, 9, 1)), tile=(128, 128))
    image = dasksr.open(tmp_path / "in.tif", scale=4)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert image.to_xarray().shape == image.to_dask().shape == (4320, 4752, 3)
    assert not computed
    assert image[2000:2040, 400:420].shape == (40, 20, 3)
    assert computed == [(500, 100, 510, 105)]


@pytest.mark.parametrize("options", [{}, {"region": (37, 300, 280, 90)}, {"ibp_tolerance": 1}])
@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_an_opened_image_is_the_file_that_would_be_written(name, options, photo, client, tmp_path):
    imagecodecs.imwrite(source := tmp_path / name, np.tile(photo, (5, 5, 1)))
    dasksr.upscale_file(source, tmp_path / "out.tif", model="fast", **options)
    image, written = dasksr.open(source, model="fast", **options), read_pixels(tmp_path / "out.tif")
    assert np.array_equal(image[50:90], written[50:90])
    assert np.array_equal(image.to_dask(), written)
    assert np.array_equal(client.compute(image.to_dask()).result(), written)


def test_a_map_becomes_an_xarray_in_its_place(tmp_path):
    geotiff(tmp_path / "in.tif", textured((2, 20, 30), 1, 900).astype("i2"), nodata=-1)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    array = dasksr.open(tmp_path / "in.tif").to_xarray()
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (array.rio.crs, array.rio.transform()) == (file.crs, file.transform)
        assert (array.rio.nodata, array.rio.bounds()) == (-1, tuple(file.bounds))
        assert np.array_equal(array.transpose("band", ...), file.read())


def test_a_stack_becomes_an_xarray_with_names_and_sizes(stack):
    array = dasksr.open(stack[0]).to_xarray()
    assert array.dims == ("z", "c", "y", "x") and array.x.units == "micrometer"
    assert np.allclose(np.diff(array.x), 0.3) and np.allclose(np.diff(array.z), 2)
    assert np.array_equal(array.sel(c="GFP"), dasksr.upscale(stack[1][:, 1]))


def test_a_misspelt_keyword_is_named_with_the_right_one(tmp_path):
    with pytest.raises(dasksr.InputError, match="no option compresion; did you mean compression"):
        dasksr.upscale_file("a.tif", "b.tif", compresion="zstd")
    with pytest.raises(dasksr.InputError, match="upscale has no option overwrite"):
        dasksr.upscale(np.eye(9), overwrite=True)


def test_every_option_and_setting_is_a_keyword_and_an_option_of_the_command(cli):
    parameters, shown = inspect.signature(dasksr.upscale_files).parameters, cli("upscale", "--help")
    assert all(each.kind != each.VAR_KEYWORD for each in parameters.values())
    assert {name for kind in (NeighborSettings, NetworkSettings) for name in kind.RUN_TIME} < {
        *parameters
    }
    for option in fields(Options):
        assert parameters[option.name].default == option.default
        assert f"--{option.name.replace('_', '-')}" in shown.stdout
    assert "\nHow the output is stored:\n  --compression" in shown.stdout


def test_errors_tell_their_causes_apart(tmp_path):
    (tmp_path / "bad.tif").write_bytes(b"II*\0broken")
    with pytest.raises(dasksr.InputError) as caught:
        dasksr.open(tmp_path / "bad.tif")
    assert not isinstance(caught.value, dasksr.MissingFileError)
    for missing in ({"src": tmp_path / "no.tif"}, {"src": "bad.tif", "model": "no.zarr"}):
        with pytest.raises(FileNotFoundError) as caught:
            dasksr.open(**missing)
        assert isinstance(caught.value, dasksr.MissingFileError)


def test_a_scheduler_that_is_not_there_is_a_cluster_error(monkeypatch):
    monkeypatch.setattr("dasksr.engine.execution.cluster.CONNECT_SECONDS", 0.3)
    with pytest.raises(dasksr.ClusterError):
        dasksr.upscale(np.eye(9), client="tcp://127.0.0.1:1")


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_examples_that_run(name, tmp_path, monkeypatch):
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(getattr(dasksr, name))
    assert "Returns\n---" in text and "Examples\n---" in text
    examples = doctest.DocTestParser().get_doctest(text, {"dasksr": dasksr}, name, None, None)
    assert doctest.DocTestRunner().run(examples).failed == 0


@pytest.mark.slow
def test_a_type_checker_follows_the_container_and_the_keywords(tmp_path):
    pytest.importorskip("mypy")
    program = (
        "import dasksr, xarray\n"
        "reveal_type(dasksr.upscale(xarray.Dataset()))\n"
        "dasksr.upscale_file('a', 'b', compresion='zstd')\n"
    )
    (path := tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", path]
    root = Path(dasksr.__file__).parents[1]
    said = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    assert 'Dataset"' in said and 'Unexpected keyword argument "compresion"' in said
