"""A user's own PyTorch weights."""

import os
import pickle
import sys
import zipfile

import numpy as np
import pretend_gpus
import pytest
import safetensors.torch
import spandrel
import tifffile
import torch
from spandrel.architectures import ESRGAN, SPAN, Compact, SwinIR

import dasksr
from dasksr import InputError
from dasksr.methods.spandrel.weights import read_weights

#: Small members of the families that people have, with the period that each must be tiled at.
ARCHITECTURES = {
    "compact": (lambda: Compact.Compact(num_feat=8, num_conv=3, upscale=4), 1),
    "grey": (lambda: Compact.Compact(num_in_ch=1, num_out_ch=1, num_feat=8, num_conv=1), 1),
    "esrgan": (lambda: ESRGAN.ESRGAN(in_nc=12, num_filters=8, num_blocks=1, shuffle_factor=2), 4),
    "span": (lambda: SPAN.SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=2), 1),
    "swinir": (
        lambda: SwinIR.SwinIR(
            embed_dim=12,
            depths=[2],
            num_heads=[2],
            window_size=8,
            mlp_ratio=2,
            upscale=2,
            upsampler="pixelshuffledirect",
        ),
        8,
    ),
}


def weights_of(architecture):
    torch.manual_seed(0)
    return ARCHITECTURES[architecture][0]().state_dict()


def saved(path, architecture="compact"):
    """As BasicSR saves it: beside the weights that matter are those before their averaging."""
    weights = weights_of(architecture)
    torch.save({"params": {k: v * 0 for k, v in weights.items()}, "params_ema": weights}, path)
    return path


def whole(path, image):
    """By spandrel alone, of (rows, columns, channels) from 0 to 1."""
    planes = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None]
    return spandrel.ModelLoader().load_from_file(path)(planes)[0].permute(1, 2, 0).numpy()


@pytest.fixture(scope="module")
def compact(tmp_path_factory):
    return dasksr.load_model(saved(tmp_path_factory.mktemp("network") / "compact.pth"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tiles_match_spandrel_on_the_whole_image(architecture, photo, tmp_path):
    path = saved(tmp_path / "n.pth", architecture)
    model = dasksr.load_model(path)
    assert model.settings["period"] == ARCHITECTURES[architecture][1]
    assert model.training["finite_halo"] and model.panels()
    # Its sides are no multiples of any period.
    image = np.tile(photo, (1, 2, 1))[:75, :261, : model.settings["channels"]] / np.float32(255)
    result = dasksr.upscale(image, model=model, channel_axis=2, tile=61, workers=2)
    assert np.ptp(result) > 0.01
    np.testing.assert_allclose(result, whole(path, image), atol=2e-5)
    for tiny in (image[:1, :1], image[:5, :9]):
        result = dasksr.upscale(tiny, model=model, channel_axis=2)
        np.testing.assert_allclose(result, whole(path, tiny), atol=2e-5)


@pytest.mark.parametrize("architecture", ["compact", "swinir"])
def test_weights_in_half_precision_run_in_full(architecture, photo, tmp_path):
    weights = weights_of(architecture)
    halved = {k: v.half() if v.is_floating_point() else v for k, v in weights.items()}
    safetensors.torch.save_file(halved, path := tmp_path / "n.safetensors")
    result = dasksr.upscale(photo * np.uint16(257), model=path, tile=50)
    assert np.abs(result - whole(path, photo / 255) * 65535).max() < 1.5


def test_equal_weights_are_one_model_however_they_were_saved(compact, photo, tmp_path):
    weights = weights_of("compact")
    torch.save(weights, tmp_path / "old.PT", _use_new_zipfile_serialization=False)
    parallel = {f"module.{name}": torch.nn.Parameter(value) for name, value in weights.items()}
    torch.save({"epoch": 3, "state_dict": parallel}, tmp_path / "n.ckpt")
    safetensors.torch.save_file(weights, tmp_path / "n.safetensors", {"author": "someone"})
    compact.save(tmp_path / "n.zarr")
    models = [dasksr.load_model(path) for path in sorted(tmp_path.iterdir())]
    assert [model.hash for model in models] == [compact.hash] * 4
    assert (compact.scale, compact.halo) == (4, 5)
    assert np.array_equal(*(dasksr.upscale(photo, model=m) for m in (models[2], compact)))


class Payload:
    def __init__(self, witness):
        self.witness = str(witness)

    def __reduce__(self):
        return os.mkdir, (self.witness,)


@pytest.mark.parametrize("suffix", [".pth", ".pt", ".ckpt", ".safetensors"])
@pytest.mark.parametrize("how", ["zip", "legacy", "plain", "protocol 4"])
def test_a_pickle_runs_no_code(how, suffix, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    path, witness = tmp_path / f"n{suffix}", tmp_path / "ran"
    content = {"params": weights_of("compact"), "note": Payload(witness)}
    if how == "plain":
        path.write_bytes(pickle.dumps(content["note"], 2))
    else:
        protocol, is_zip = 4 if how == "protocol 4" else 2, how != "legacy"
        torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    is_named = how != "protocol 4" and suffix != ".safetensors"
    with pytest.raises(InputError, match=r"unsafe pickle.*mkdir" if is_named else "is damaged"):
        dasksr.load_model(path)
    assert not witness.exists()
    # The payload is real.
    with path.open("rb") as file:
        pickle.load(file) if how == "plain" else torch.load(file, weights_only=False)
    assert witness.exists()


def without(weights, name):
    return {key: value for key, value in weights.items() if key != name}


def as_torchscript(path):
    """PyTorch can no longer write it, and knows it by this member."""
    with zipfile.ZipFile(saved(path), "a") as archive:
        archive.writestr(archive.namelist()[0].split("/")[0] + "/constants.pkl", pickle.dumps(()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
def test_the_format_before_zip_keeps_views_and_refuses_every_cut(dtype, tmp_path):
    values = torch.arange(24).to(dtype).view(4, 6)
    weights = {"whole": values, "turned": values.T, "part": values[1:, ::2], "none": values[:0] * 1}
    weights["own"] = torch.nn.Parameter(values + 1, requires_grad=False)
    torch.save(weights, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    found, data = safetensors.torch.load(read_weights(path)), path.read_bytes()
    assert all(found[k].dtype == dtype and torch.equal(found[k], v) for k, v in weights.items())
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"old\.pth: is "):
            read_weights(path)


FAULTS = {
    "is TorchScript": as_torchscript,
    "unsafe pickle, which would run torch.nn": lambda p: torch.save(torch.nn.Conv2d(3, 3, 1), p),
    "damaged or holds no": lambda p: p.write_bytes(saved(p).read_bytes()[:900]),
    "is damaged": lambda p: p.write_bytes(b""),
    "is damaged, or": lambda p: p.write_text("<html>404</html>"),
    "no tensors by name": lambda p: torch.save([torch.ones(2)], p),
    "no architecture": lambda p: torch.save({"a": torch.ones(2), "b": torch.ones(2)}, p),
    "incomplete": lambda p: torch.save(without(weights_of("compact"), "body.2.bias"), p),
    "Compact for Restoration": lambda p: torch.save(Compact.Compact(upscale=1).state_dict(), p),
    "limit of 2 GiB": lambda p: torch.save({"a": torch.ones(1).expand(2**40)}, p),
    "not finite": lambda p: torch.save({k: v / 0 for k, v in weights_of("compact").items()}, p),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_files_get_a_short_error(message, tmp_path, capfd):
    FAULTS[message](path := tmp_path / "n.pt")
    with pytest.raises(InputError, match=rf"n\.pt: .*{message}") as caught:
        dasksr.load_model(path)
    assert len(str(caught.value)) < len(str(path)) + 280 and "weights_only" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spandrel", None)
    (tmp_path / "n.pth").write_bytes(b"PK")
    with pytest.raises(InputError, match=r'n\.pth: .*pip install "\.\[networks\]"'):
        dasksr.load_model(tmp_path / "n.pth")


def test_the_callers_pytorch_keeps_its_threads(compact, photo):
    before = torch.get_num_threads()
    for tile in (None, 16):
        dasksr.upscale(np.tile(photo[:20], (1, 2, 1)), model=compact, tile=tile)
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("architecture", ["compact", "swinir"])
def test_a_card_short_of_memory_is_within_a_level(architecture, photo, tmp_path):
    path = saved(tmp_path / "n.pth", architecture)
    try:
        (card,) = pretend_gpus.plug_in("A", most_pixels=12_000)
        result = dasksr.upscale(photo, model=path, device="cuda")
    finally:
        pretend_gpus.unplug()
    assert card.refused and np.abs(result - whole(path, photo / 255) * 255).max() < 1


def test_a_real_card_is_within_a_level_whatever_the_tiles(compact, photo):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    result = dasksr.upscale(photo, model=compact, device="cuda")
    assert np.abs(result - dasksr.upscale(photo, model=compact).astype(int)).max() <= 1
    assert np.array_equal(dasksr.upscale(photo, model=compact, device="cuda", tile=50), result)


def test_a_job_resumes_with_the_same_weights_from_another_file(compact, photo, tmp_path):
    from dasksr.stages import enlarging

    def run(model, stop_after=None):
        def counted(*arguments):
            if len(done) == stop_after:
                raise KeyboardInterrupt
            done.append(real(*arguments))
            return done[-1]

        real, done = enlarging.upscale_block, []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(enlarging, "upscale_block", counted)
            dasksr.upscale_file(*files, model=model, tile=128, workers=1)
        return len(done)

    files, image = (tmp_path / "in.tif", tmp_path / "out.tif"), np.tile(photo[:9], (1, 7, 1))
    tifffile.imwrite(files[0], image)
    with pytest.raises(KeyboardInterrupt):
        run(compact.path, stop_after=3)
    with pytest.raises(InputError, match="the model, with its settings, was spandrel x4"):
        run(saved(tmp_path / "other.pth", "grey"))
    safetensors.torch.save_file(weights_of("compact"), tmp_path / "same.safetensors")
    assert run(tmp_path / "same.safetensors") == 5
    assert np.abs(tifffile.imread(files[1]) - whole(compact.path, image / 255) * 255).max() < 1


@pytest.mark.slow
def test_an_archive_on_a_cluster_whose_workers_lack_the_file(photo, client, cli, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        tifffile.imwrite(tmp_path / f"in/{number}.tif", photo[number * 30 :][:30])
    expected = whole(path := saved(tmp_path / "n.pth"), photo[60:90] / 255) * 255
    model = dasksr.load_model(path)
    path.rename(tmp_path / "moved.pth")
    dasksr.upscale_files(tmp_path / "in", tmp_path / "out", model=model, client=client)
    assert np.abs(tifffile.imread(tmp_path / "out/2.tif") - expected).max() < 1
    assert "0 done, 3 unchanged" in cli("upscale", "in", "out", "--model", "moved.pth").stdout
