"""A resumed job redoes the tiles of its draft that were damaged, and only those."""

from pathlib import Path

import numpy as np
import pytest
import s3fs
import tifffile
import zarr
from conftest import read_pixels

import dasksr
from dasksr.reports.describe import describe
from dasksr.stages import enlarging

QUICK = {"model": "fast", "tile": 128, "workers": 1}


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a job, or ``limit`` tiles of it, and returns its report and the tiles it computed."""
    real, pixels = (
        enlarging.upscale_block,
        np.random.default_rng(0).integers(0, 255, (8, 3072), "u1"),
    )
    tifffile.imwrite(tmp_path / "in.tif", pixels)
    tifffile.imwrite(tmp_path / "imagej.tif", pixels, imagej=True)

    def run(source, target, limit=None):
        computed = []

        def counted(*arguments):
            if len(computed) == limit:
                raise KeyboardInterrupt
            computed.append(1)
            return real(*arguments)

        monkeypatch.setattr(enlarging, "upscale_block", counted)
        return dasksr.upscale_file(tmp_path / source, target, **QUICK), len(computed)

    return run


def flipped(data):
    return data[:100] + bytes([data[100] ^ 1]) + data[101:]


def pixels_of(path):
    return zarr.open(path)["0"][...] if ".ome.zarr" in path.name else read_pixels(path)


@pytest.mark.parametrize(
    ("source", "name"),
    [("in.tif", f"o{end}") for end in (".tif", ".cog.tif", ".zarr", ".ome.zarr", ".webp")]
    + [("imagej.tif", "o.tif")],
)
def test_a_damaged_tile_is_redone_and_counted_once(source, name, run, tmp_path, caplog):
    report, total = run(source, whole := tmp_path / f"whole-{name}")
    with pytest.raises(KeyboardInterrupt):
        run(source, target := tmp_path / name, limit=3)
    folder = Path(describe(str(target))["kept_in"])
    files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".jsonl")
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(flipped(largest.read_bytes()))
    with pytest.raises(KeyboardInterrupt):  # The ledger now lists one tile twice.
        run(source, target, limit=2)
    assert describe(str(target))["tiles_done"] == 4
    with caplog.at_level("INFO", "dasksr"):
        assert run(source, target) == (report, total - 4)
    assert f"with 4 of {total} tiles done" in caplog.text
    assert np.array_equal(pixels_of(target), pixels_of(whole))
    assert not any(dasksr.verify(target).values())


def test_damaged_and_lost_chunks_on_s3_are_redone(run, s3, tmp_path):
    _, total = run("in.tif", tmp_path / "whole.zarr")
    with pytest.raises(KeyboardInterrupt):
        run("in.tif", target := f"{s3}/o.zarr", limit=3)
    store = s3fs.S3FileSystem(skip_instance_cache=True)
    first, second, _ = store.find(f"{target}/c")
    store.pipe_file(first, flipped(store.cat_file(first)))
    store.rm_file(second)
    assert run("in.tif", target)[1] == total - 1
    assert np.array_equal(zarr.open(target, mode="r")[...], read_pixels(tmp_path / "whole.zarr"))
