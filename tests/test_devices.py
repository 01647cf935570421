"""``--device``. The GPUs are stand-ins that run PyTorch on the CPU, but for the last tests."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import tifffile
from conftest import textured
from skimage import data
from test_jobs import IMAGE, source, tiles  # noqa: F401
from test_onnx import network

import dasksr
from dasksr import ClusterError, DasksrError, InputError
from dasksr.engine.execution import devices
from dasksr.methods.devices.device import Device
from dasksr.methods.onnx import method as onnx_method

torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
import pretend_gpus  # noqa: E402

from dasksr.methods.devices import cards  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
QUICK = {"model": "fast", "tile": 512, "workers": 1}


@pytest.fixture
def plug_in():
    yield pretend_gpus.plug_in
    pretend_gpus.unplug()


def levels_apart(one, other):
    return np.abs(one.astype(float) - other).max()


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (37, 30)])
@pytest.mark.parametrize(
    ("name", "scale"), [("general", 2), ("clean", 3), ("best", 4), ("fast", 6)]
)
def test_pytorch_matches_the_kernel_up_to_the_edges(name, scale, shape, plug_in):
    (card,), plane = plug_in("A"), textured(shape, 0, 255).astype("f4")
    model = dasksr.load_model(name, scale)
    placed = model.on(Device("cuda", "A"))
    np.testing.assert_allclose(placed(plane), model(plane), atol=0.01)
    assert card.ran and (placed.hash, placed.halo) == (model.hash, model.halo)


@pytest.mark.slow
def test_tiles_change_no_pixel_and_all_cards_of_one_kind_work(photo, plug_in):
    first, other, second = plug_in("A", "B", "A")
    whole = dasksr.upscale(photo, device="cuda")
    assert levels_apart(whole, dasksr.upscale(photo)) == 1
    assert np.array_equal(dasksr.upscale(photo, device="cuda", tile=45), whole)
    big = np.tile(photo[:30], (1, 5, 1))
    tiled = dasksr.upscale(big, device="cuda", tile=128, workers=4)
    assert np.array_equal(dasksr.upscale(da.from_array(big, 200), device="cuda").compute(), tiled)
    assert first.ran and second.ran and not other.ran


def test_a_number_picks_one_card(photo, plug_in):
    first, second = plug_in("A", "B")
    dasksr.upscale(photo[:9, :9], device=torch.device("cuda:1"))
    assert second.ran and not first.ran


@pytest.mark.slow
def test_each_pass_of_a_large_scale_is_on_the_card(photo, plug_in):
    (card,) = plug_in("A")
    dasksr.upscale(photo[:8, :8], 12, "fast", device="cuda")
    assert len(card.ran) > 1 and max(card.ran) > 24**2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fast", "general", "clean", "best"])
def test_half_precision_is_within_a_level_but_for_dither(name, photo, plug_in):
    """Dither drives the layers hardest, so there they would overflow."""
    plug_in("A")
    dither = np.where(textured((20, 24), 0, 1) < 0.5, 0, 255).astype(np.uint8)
    for image, most in ((photo[60:80, 50:74], 1), (data.page()[10:30, :24], 1), (dither, 6)):
        on_card = dasksr.upscale(image, model=name, device="cuda", labels=False)
        assert levels_apart(on_card, dasksr.upscale(image, model=name, labels=False)) <= most


@pytest.mark.parametrize(
    ("dtype", "level", "tolerance"), [("u2", 0, 1), ("f4", 8000, 0.02), ("f8", 1e9, 0.02)]
)
def test_deeper_pixels_get_full_precision(dtype, level, tolerance, plug_in):
    plug_in("A")
    terrain = (level + textured((40, 40), 0, 300).cumsum(0)).astype(dtype)
    assert (
        levels_apart(dasksr.upscale(terrain, device="cuda"), dasksr.upscale(terrain)) <= tolerance
    )


@pytest.mark.slow
def test_windows_follow_the_free_memory(photo, plug_in):
    plug_in("A")
    expected = dasksr.upscale(photo, device="cuda")
    (card,) = plug_in("A", free=3 * 1132 * 8000)
    assert np.array_equal(dasksr.upscale(photo, device="cuda"), expected)
    assert max(card.ran) < 1.5 * 8000 < photo[..., 0].size


def test_running_out_of_memory_shrinks_the_windows(photo, plug_in):
    plug_in("A")
    expected = dasksr.upscale(photo, device="cuda")
    (card,) = plug_in("A", most_pixels=4000)
    assert np.array_equal(dasksr.upscale(photo, device="cuda"), expected)
    assert 0 < len(card.refused) < 5 < len(card.ran)  # It learns, and does not fail each time.
    card.most_pixels = 0
    with pytest.raises(DasksrError, match="cuda has no memory left"):
        dasksr.upscale(photo, device="cuda")


@pytest.mark.parametrize(
    ("kinds", "options", "message"),
    [
        ([], {"device": "cuda"}, "no GPU was found|built without CUDA"),
        (["A", "A"], {"device": "cuda:2"}, "no such GPU; the last is cuda:1"),
        (["A"], {"device": "gpu"}, "device must be auto, cpu, cuda or cuda:N"),
        (["A"], {"device": "cuda", "model": "sparse"}, "sparse runs only on the CPU"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(kinds, options, message, source, plug_in):  # noqa: F811
    plug_in(*kinds)
    with pytest.raises(InputError, match=message):
        dasksr.upscale_file(source, source.with_name("out.tif"), **options)
    assert [*source.parent.iterdir()] == [source]


def test_a_broken_driver_is_named_and_auto_does_without(photo, monkeypatch):
    monkeypatch.setattr(cards, "visible", mock.Mock(side_effect=RuntimeError("driver mismatch")))
    monkeypatch.setattr(devices, "_START_SECONDS", 0)
    with pytest.raises(InputError, match=r"cannot start CUDA \(driver mismatch\)"):
        dasksr.upscale(photo, device="cuda")
    assert np.array_equal(dasksr.upscale(photo, device="auto"), dasksr.upscale(photo))


@pytest.mark.slow
def test_pytorch_is_imported_only_for_a_gpu(source):  # noqa: F811
    script = """if True:
        import sys, dasksr
        for device in ("cpu", "auto"):
            dasksr.upscale_file("in.tif", f"{device}.tif", device=device)
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        dasksr.upscale_file("in.tif", "cuda.tif", device="cuda")"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=source.parent, capture_output=True, text=True
    )
    assert result.stderr.endswith('pip install ".[gpu]"\n'), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [("upscale", "o.tif"), ("compare",), ("evaluate",), ("view",)])
def test_each_command_takes_the_device(command, photo, cli, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", photo)
    result = cli(command[0], "in.tif", *command[1:], "--device", "cuda:99")
    assert result.returncode == 1 and result.stderr.startswith("error: --device cuda:99: ")
    assert result.stderr.count("\n") == 1


@pytest.mark.slow
def test_each_function_takes_the_device(photo, plug_in, tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", photo)
    (card,), both = plug_in("A"), ["fast", "lanczos"]
    expected = dasksr.upscale(photo, device="cuda")
    assert np.array_equal(dasksr.open(path, device="cuda")[:], expected)
    for call in (
        lambda: dasksr.compare(path, tmp_path / "page.html", both, device="cuda"),
        lambda: dasksr.evaluate_models(path, both, device="cuda"),
        lambda: dasksr.estimate(path, tmp_path / "out.tif", device="cuda"),
        lambda: dasksr.estimate([path, path], tmp_path / "out", device="cuda"),
    ):
        card.ran.clear()
        assert call() and card.ran
    scores = (dasksr.evaluate(photo, device=d)["mean"]["model"]["psnr"] for d in ("cuda", "cpu"))
    assert next(scores) == pytest.approx(next(scores), abs=0.001)


def test_auto_takes_a_card_only_where_that_is_faster(plug_in):
    def kind(name, pixels, cores=16):
        return devices.on_device(dasksr.load_model(name), "auto", pixels, cores).device.kind

    (card,) = plug_in("A")
    assert (kind("best", 16384**2), kind("general", 16384**2, cores=2)) == ("A", "A")
    assert {kind("best", 2048**2), kind("general", 16384**2), kind("sparse", 10**12)} == {"cpu"}
    card.cores = 8
    assert kind("best", 10**12) == "cpu"
    plug_in()
    assert kind("best", 10**12) == "cpu"


@pytest.mark.slow
def test_a_job_resumes_only_on_its_kind_of_device(source, tiles, plug_in, monkeypatch):  # noqa: F811
    def run(name, device, after=None):
        tiles.count, tiles.limit = 0, after
        dasksr.upscale_file(source, source.with_name(name), device=device, **QUICK)
        return tifffile.imread(source.with_name(name))

    plug_in("A", "B", "A")
    for name, device in (("a.tif", "cuda:2"), ("c.tif", "cpu")):
        with pytest.raises(KeyboardInterrupt):
            run(name, device, after=3)
    for name, device, was in (("a", "cpu", "A"), ("a", "cuda:1", "A"), ("c", "cuda", "cpu")):
        with pytest.raises(InputError, match=f"device was {was}"):
            run(f"{name}.tif", device)
    # Left to choose, it would take the CPU for the first job, and the card for the second.
    on_card = run("a.tif", "auto")
    assert tiles.count == 5
    monkeypatch.setattr(devices, "_START_SECONDS", 0)
    on_cpu = run("c.tif", "auto")
    assert np.array_equal(on_cpu, dasksr.upscale(IMAGE, **QUICK))
    assert np.array_equal(on_card, run("new.tif", "auto")) and (on_card != on_cpu).any()


def test_an_archive_is_redone_on_another_kind_of_device(photo, plug_in, tmp_path, monkeypatch):
    def run(device, add=None):
        if add:
            tifffile.imwrite(tmp_path / "in" / add, photo[:30])
        reports = dasksr.upscale_files(tmp_path / "in", tmp_path / "out", device=device)
        pixels = {tifffile.imread(file).tobytes() for file in tmp_path.glob("out/*.tif")}
        assert len(pixels) == 1
        return "".join(report.status[0] for report in reports), pixels

    (tmp_path / "in").mkdir()
    plug_in("A", "B", "A")
    monkeypatch.setattr(devices, "_START_SECONDS", 0)
    _, on_cpu = run("cpu", "1.tif")
    assert run("auto", "2.tif") == ("ud", on_cpu)
    statuses, on_card = run("cuda")
    assert statuses == "dd" and on_card != on_cpu
    assert (run("cuda:2")[0], run("auto", "3.tif")[0], run("cuda:1")[0]) == ("uu", "uud", "ddd")


@pytest.mark.slow
def test_a_cluster_uses_its_workers_cards_if_they_are_alike(source, client, plug_in, monkeypatch):  # noqa: F811
    def run(name, device="cuda"):
        options = QUICK | {"workers": None, "client": client, "device": device}
        dasksr.upscale_file(source, source.with_name(name), **options)
        return tifffile.imread(source.with_name(name))

    plug_in("A")
    expected, (_, last) = dasksr.upscale(IMAGE, device="cuda", **QUICK), client.nthreads()
    plug_in()  # The host that starts the job needs none.
    try:
        client.run(pretend_gpus.plug_into_worker, "A", "A")
        assert np.array_equal(run("alike.tif"), expected)
        assert all(client.run(pretend_gpus.windows_run).values())
        lazy = dasksr.upscale(da.from_array(IMAGE), model="fast", device="cuda", client=client)
        assert np.array_equal(lazy.compute(scheduler=client), expected)

        client.run(pretend_gpus.plug_into_worker, "B", workers=[last])
        with pytest.raises(ClusterError, match=r"cannot also use [AB], on worker tcp"):
            run("unlike.tif")
        monkeypatch.setattr(devices, "_START_SECONDS", 0)
        assert np.array_equal(run("auto.tif", "auto"), dasksr.upscale(IMAGE, **QUICK))
        # As for a worker that joins after the check.
        monkeypatch.setattr(devices, "_shared_device", lambda *_: (Device("cuda", "A"), 1))
        with pytest.raises(DasksrError, match="the job runs on A and cannot also use B"):
            run("late.tif")
    finally:
        client.run(pretend_gpus.unplug)


@pytest.mark.slow
def test_the_machines_benchmark_runs():
    script = Path(__file__).parents[1] / "scripts/benchmark_machine.py"
    printed = subprocess.check_output([sys.executable, script, "--side=256"], text=True)
    assert "| OME-Zarr, over libvips | " in printed
    assert ("| `best` |  |  | skipped | --device cuda: " in printed) != torch.cuda.is_available()


def test_onnx_asks_for_cuda_and_never_goes_on_without_it(photo, plug_in, tmp_path, monkeypatch):
    model, runtime = dasksr.load_model(network(tmp_path / "n.onnx", 3)), onnx_method._runtime()
    expected, real, asked = dasksr.upscale(photo, model=model), runtime.InferenceSession, []
    plug_in("A")[0].place = torch.device("cuda", 3)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="pip install onnxruntime-gpu"):
        dasksr.upscale(photo, model=model, device="cuda")

    def session(graph, options, providers):
        asked.append(providers[0])
        return real(graph, options, providers[-1:])

    monkeypatch.setattr(runtime, "InferenceSession", session)
    monkeypatch.setattr(onnx_method.Onnx, "check_gpu", lambda: None)
    with pytest.raises(InputError, match="cannot start CUDA"):
        dasksr.upscale(photo, model=model, device="cuda")
    monkeypatch.setattr(real, "get_providers", lambda _: ["CUDAExecutionProvider"])
    assert np.array_equal(dasksr.upscale(photo, model=model, device="cuda"), expected)
    name, options = asked[-1]
    assert (name, options["device_id"], options["use_tf32"]) == ("CUDAExecutionProvider", 3, 0)


def test_the_calls_to_cuda_fit_their_signatures(monkeypatch):
    """The backends' switches are the real ones."""
    names = "is_available device_count get_device_properties set_device set_stream mem_get_info"
    for name in [*names.split(), "Stream", "Event"]:
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    monkeypatch.setattr(cudnn, "allow_tf32", True)
    torch.cuda.device_count.return_value, torch.cuda.mem_get_info.return_value = 2, (5, 9)
    facts = SimpleNamespace(name="H", multi_processor_count=132)
    torch.cuda.get_device_properties.return_value = facts
    _, gpu = cards.visible()
    gpu.enter()
    gpu.wait()
    assert (gpu.kind, gpu.free_bytes()) == ("H", 5)
    assert not (cudnn.allow_tf32 or matmul.allow_fp16_reduced_precision_reduction)
    matmul.allow_fp16_reduced_precision_reduction = True
    torch.cuda.set_device.assert_called_once_with(torch.device("cuda:1"))
    torch.cuda.Event.return_value.synchronize.assert_called_once_with()


@needs_gpu
@pytest.mark.parametrize("name", ["general", "best"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_real_card_matches_the_cpu_whatever_the_tiles(name, dtype, photo):
    image = np.tile(photo, (6, 6, 1)).astype(dtype) * (np.iinfo(dtype).max // 255)
    whole = dasksr.upscale(image, model=name, device="cuda", tile=1024)
    assert levels_apart(whole, dasksr.upscale(image, model=name)) <= 1
    for tile in (100, 256):
        assert np.array_equal(dasksr.upscale(image, model=name, device="cuda", tile=tile), whole)


@needs_gpu
def test_a_real_card_that_runs_out_of_memory_finishes(photo):
    image, total = np.tile(photo, (16, 16, 1)), torch.cuda.mem_get_info(0)[1]
    options = {"model": "best", "device": "cuda:0", "tile": 2048}
    expected = dasksr.upscale(image, **options)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e8 / total, 0)
    try:
        assert np.array_equal(dasksr.upscale(image, **options), expected)
        assert torch.cuda.memory_stats(0)["num_ooms"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)


@needs_gpu
def test_a_real_card_runs_an_onnx_network(photo, tmp_path):
    if "CUDAExecutionProvider" not in onnx_method._runtime().get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    model = dasksr.load_model(network(tmp_path / "n.onnx", 3))
    on_card = dasksr.upscale(photo, model=model, device="cuda")
    assert levels_apart(on_card, dasksr.upscale(photo, model=model)) <= 1
