"""What a run may replace or delete: names, side-cars, permissions, stores and sources."""

import os
import shutil
import stat
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import s3fs
import tifffile
import zarr
from conftest import read_pixels
from PIL import Image

import dasksr
from dasksr import DasksrError
from dasksr.formats.zarr.writer import ZarrWriter

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

WORLD = "10\n0\n0\n-10\n500005\n3999995\n"
PAM = "<PAMDataset><GeoTransform>7,1,0,7,0,-1</GeoTransform></PAMDataset>"


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flat("in.tif", 50)


def flat(name, value, side=16):
    Path(name).parent.mkdir(exist_ok=True)
    tifffile.imwrite(name, np.full((side, side), value, "u1"))


def upscale(source, target, **options):
    return dasksr.upscale_file(source, target, model="fast", workers=1, **options)


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


@pytest.mark.parametrize("name", ["scan[1].zarr", "scan?.zarr", "s*/x.zarr", "scan?.tif"])
def test_a_key_is_no_pattern(name, s3):
    system = s3fs.S3FileSystem(use_listings_cache=False)
    bystander = f"{s3}/" + name.replace("[1]", "1").replace("*", "can1").replace("?", "1")
    upscale("in.tif", bystander)
    before = {key: system.cat_file(key) for key in system.find(s3)}
    upscale("in.tif", url := f"{s3}/{name}")
    flat("in.tif", 200)
    upscale("in.tif", url, overwrite=True)
    others = [key for key in system.find(s3) if not f"s3://{key}/".startswith(f"{url}/")]
    assert {key: system.cat_file(key) for key in others} == before
    assert not any(dasksr.verify(url).values())
    upscale(url, "again.tif")
    assert np.array_equal(read_pixels(Path("again.tif")), np.full((64, 64), 200))


def test_a_local_name_is_no_pattern():
    flat("day[1]/a[1].tif", 10), flat("day[1]/a1.tif", 20), flat("day1/a1.tif", 30)
    for sources, folder, values in [
        ("day[1]", "out[1]", {"a[1].tif": 10, "a1.tif": 20}),
        ("day[1]/*.tif", "out*", {"a[1].tif": 10, "a1.tif": 20}),
        (["day[1]/a[1].tif"], "out1", {"a[1].tif": 10}),
    ]:
        reports = dasksr.upscale_files(sources, folder, model="fast")
        assert {r.output: read_pixels(Path(folder, r.output)).mean() for r in reports} == values
        assert list(dasksr.verify(folder).values()) == [None] * len(values)


@pytest.mark.parametrize(
    ("target", "stray"),
    [
        ("o.tif", "o.tif.ovr"),
        ("o.tif", "o.tif.msk"),
        ("o.tif", "o.tif.aux.xml"),
        ("o.tif", "o.TFW"),
        ("o.png", "o.pgw"),
        ("o.jpg", "o.wld"),
    ],
)
def test_no_stale_side_car_shows_through(target, stray):
    if stray.endswith((".ovr", ".msk")):
        flat(stray, 0)
    else:
        Path(stray).write_text(PAM if stray.endswith(".xml") else WORLD)
    with pytest.raises(DasksrError, match=f"{target}: a GIS would apply {stray} "):
        upscale("in.tif", target)
    assert names() == sorted(["in.tif", stray])
    upscale("in.tif", target, overwrite=True)
    with rasterio.open(target) as file:
        assert file.files == [target] and file.transform.is_identity
        assert file.read(out_shape=(1, 8, 8), masked=True).filled(0).min() == 50
    assert names() == ["in.tif", target]


def test_erdas_overviews_go_with_the_image_that_they_name():
    flat("o.tif", 0, side=32)
    with rasterio.Env(USE_RRD=True), rasterio.open("o.tif", "r+") as file:
        file.build_overviews([2])
    upscale("in.tif", "o.png", overwrite=True)
    assert "o.aux" in names()
    upscale("in.tif", "o.tif", overwrite=True)
    assert names() == ["in.tif", "o.png", "o.tif"]


def test_stale_side_cars_on_s3(s3):
    system = s3fs.S3FileSystem(use_listings_cache=False)
    for name in ("o[1].tif.ovr", "o[1].tfw", "o1.tfw"):
        system.pipe_file(f"{s3}/{name}", b"old")
    with pytest.raises(DasksrError, match=r"would apply o\[1\].tif.ovr, o\[1\].tfw"):
        upscale("in.tif", f"{s3}/o[1].tif")
    upscale("in.tif", f"{s3}/o[1].tif", overwrite=True)
    assert [Path(key).name for key in system.find(s3)] == ["o1.tfw", "o[1].tif"]


def test_a_failed_replacement_keeps_the_old_side_cars():
    flat("o.tif", 1), flat("o.tif.ovr", 1)
    os.truncate("in.tif", Path("in.tif").stat().st_size - 100)
    with pytest.raises(DasksrError, match=r"in\.tif"):
        upscale("in.tif", "o.tif", overwrite=True)
    assert names() == ["in.tif", "o.tif", "o.tif.ovr"]


def test_the_side_cars_of_the_source_stay():
    Image.new("L", (16, 16), 9).save("map.png")
    Path("map.wld").write_text(WORLD)
    Path("map.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    upscale("map.png", "map.tif", overwrite=True)
    with rasterio.open("map.tif") as file:
        assert file.res == (5, 5) and file.crs.to_epsg() == 32633
    with pytest.raises(DasksrError, match=r"map\.wld belongs to another image"):
        upscale("map.png", "map.jpg", overwrite=True, strip_metadata=True)
    flat("o.tif.ovr", 3)
    with pytest.raises(DasksrError, match=r"o\.tif\.ovr belongs to another image"):
        upscale("o.tif.ovr", "o.tif", overwrite=True)
    assert names() == ["in.tif", "map.png", "map.prj", "map.tif", "map.wld", "o.tif.ovr"]


@pytest.mark.parametrize(
    ("owner", "side_car", "is_refused"),
    [
        ("o.tiff", "o.tfw", True),
        ("o.ecw", "o.wld", True),
        ("o.png", "o.pgw", False),
        ("o.shp", "o.prj", False),
        ("o.dat", "o.tab", False),
    ],
)
def test_the_side_cars_of_other_files_stay(owner, side_car, is_refused):
    Path(owner).touch(), Path(side_car).write_text(WORLD)
    if is_refused:
        with pytest.raises(DasksrError, match=f"{side_car} belongs to another image"):
            upscale("in.tif", "o.tif", overwrite=True)
    else:
        upscale("in.tif", "o.tif", overwrite=True)
    assert Path(side_car).read_text() == WORLD


@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(wanted):
    flat("o.tif", 0), Path("o.tif").chmod(wanted)
    upscale("in.tif", "o.tif", overwrite=True)
    assert mode("o.tif") == wanted and read_pixels(Path("o.tif")).mean() == 50


def test_a_replaced_store_keeps_its_permissions():
    def modes():
        return {(path.is_dir(), mode(path)) for path in (store, *store.rglob("*"))}

    upscale("in.tif", store := Path("o.zarr"))
    for path in (store, *store.rglob("*")):
        path.chmod(0o750 if path.is_dir() else 0o640)
    flat("in.tif", 60, side=300)
    upscale("in.tif", store, overwrite=True)
    assert modes() == {(True, 0o750), (False, 0o640)} and names() == ["in.tif", "o.zarr"]


@pytest.mark.slow
def test_a_kill_between_two_renames_leaves_the_old_store_outside_the_jobs_folder():
    upscale("in.tif", "o.zarr")
    flat("in.tif", 200)
    killed = """
import os, sys, dasksr
sys.addaudithook(lambda event, a: event == "os.rename" and a[1] == "o.zarr" and os._exit(9))
dasksr.upscale_file("in.tif", "o.zarr", model="fast", overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    shutil.rmtree(".o.zarr.dasksr-partial")
    assert names() == ["in.tif", "o.zarr.dasksr-replaced"]
    with pytest.raises(DasksrError, match="already exists"):
        upscale("in.tif", "o.zarr")
    assert names() == ["in.tif", "o.zarr"] and read_pixels(Path("o.zarr")).mean() == 50


def test_a_store_comes_back_if_its_replacement_cannot_be_moved(monkeypatch):
    upscale("in.tif", "o.zarr")
    flat("in.tif", 200), Path("o.zarr.aux.xml").write_text(PAM)
    real = os.replace

    def replace(old, new):
        if Path(new) == Path("o.zarr"):
            raise PermissionError(13, "Permission denied")
        real(old, new)

    with monkeypatch.context() as patch, pytest.raises(DasksrError, match="Permission denied"):
        patch.setattr(os, "replace", replace)
        upscale("in.tif", "o.zarr", overwrite=True)
    assert read_pixels(Path("o.zarr")).mean() == 50 and Path("o.zarr.aux.xml").exists()
    upscale("in.tif", "o.zarr", overwrite=True)
    assert read_pixels(Path("o.zarr")).mean() == 200 and names() == ["in.tif", "o.zarr"]


def test_what_a_killed_worker_left_is_not_published(monkeypatch):
    finish = ZarrWriter.finish

    def littering(writer):
        (writer.draft.path / f"c/0/.{uuid.uuid4().hex}").write_bytes(b"half a chunk")
        finish(writer)

    monkeypatch.setattr(ZarrWriter, "finish", littering)
    upscale("in.tif", "o.zarr")
    assert names("o.zarr/c/0") == ["0"]


@pytest.mark.parametrize("added", ["a.zarr/.notes", "a.zarr/labels/zarr.json", "a.zarr.aux.xml"])
def test_a_rerun_deletes_no_file_that_it_did_not_write(added):
    flat("in/a.tif", 1)
    dasksr.upscale_files("in", "out", model="fast", format="zarr")
    (path := Path("out", added)).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    flat("in/a.tif", 2)
    [report] = dasksr.upscale_files("in", "out", model="fast", format="zarr")
    assert report.status == "failed" and "--overwrite" in report.error
    assert path.read_text() == "mine"


def write_vrt(name, member, relative=1):
    Path(name).write_text(
        '<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand dataType="Byte" band="1">'
        f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{member}</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )


@pytest.mark.parametrize(
    ("member", "target"),
    [
        ("GTIFF_DIR:1:in.tif", "in.tif"),
        ("GTIFF_RAW:in.tif", "in.tif"),
        ("<![CDATA[in.tif]]>", "in.tif"),
        ("/vsisubfile/0,in.tif", "in.tif"),
        ("sub/inner.vrt", "in.tif"),
        ("/vsizip/{zipped.tif}/in.tif", "zipped.tif"),
        ('ZARR:"in.zarr"', "in.zarr"),
    ],
)
def test_no_member_of_a_vrt_is_overwritten(member, target):
    Path("sub").mkdir()
    write_vrt("sub/inner.vrt", "GTIFF_DIR:1:../in.tif")
    with zipfile.ZipFile("zipped.tif", "w") as archive:
        archive.write("in.tif")
    zarr.create_array("in.zarr", data=read_pixels(Path("in.tif")), zarr_format=2, compressors=None)
    write_vrt("a.vrt", member, relative=0)
    with pytest.raises(DasksrError, match="the destination is the source"):
        upscale("a.vrt", target, overwrite=True)
    upscale("a.vrt", "o.tif")
    assert read_pixels(Path("o.tif")).mean() == 50


@pytest.mark.skipif(sys.platform != "linux", reason="open files are looked up in /proc")
@pytest.mark.parametrize("suffix", ["cog.tif", "ome.tif", "ome.zarr", "png", "jpg", "webp"])
def test_no_file_is_deleted_or_renamed_while_it_is_open(suffix, monkeypatch):
    """Windows refuses both."""
    faults, calls = [], []

    def watched(function):
        def call(path, *others, dir_fd=None, **options):
            folder = "." if dir_fd is None else f"/proc/self/fd/{dir_fd}"
            held = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in names("/proc/self/fd")]
            held += Path("/proc/self/maps").read_text().split()
            for name in (os.path.realpath(Path(folder, each)) for each in (path, *others)):
                calls.append(name)
                if not name.endswith("/lock"):  # On Windows, filelock deletes it itself.
                    faults.extend(h for h in held if f"{h}/".startswith(f"{name}/"))
            return function(path, *others, **options, **({"dir_fd": dir_fd} if dir_fd else {}))

        return call

    flat("in/a.tif", 50, side=300)
    for name in ("unlink", "remove", "replace", "rename"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    dasksr.estimate("in/a.tif", f"o.{suffix}", model="fast", workers=1)
    dasksr.upscale_files("in", "out", model="fast", format=suffix, workers=1)
    upscale("in/a.tif", f"out/a.{suffix}", overwrite=True)
    assert calls and not faults


def test_the_container_has_the_library_that_rasterio_needs():
    recipe = (Path(__file__).parents[1] / "cluster/kubernetes/Dockerfile").read_text()
    assert any("apt-get install" in line and "libexpat1" in line for line in recipe.splitlines())
