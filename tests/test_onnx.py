"""A user's own network: probing it, tiling it, and refusing what is not one."""

import dask.array as da
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import tifffile
from onnx import TensorProto, helper, numpy_helper

import dasksr
from dasksr import DasksrError


def network(path, channels=1, scale=2, layers=2, extra=None, sides=("h", "w"), last=False):
    """Random 3 x 3 layers with biases, then a pixel shuffle. ``extra`` adds a harder part."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, list(inputs), [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(source, inputs, outputs, gain=1, level=0):
        names = f"w{len(weights)}", f"b{len(weights)}"
        values = (
            rng.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3)) * gain,
            rng.random(outputs) / 3 * gain + level,
        )
        weights.extend(
            numpy_helper.from_array(v.astype("f4"), n) for v, n in zip(values, names, strict=True)
        )
        return add("Conv", source, *names, pads=[1] * 4)

    value = convolve(add("Transpose", "x", perm=[0, 3, 1, 2]) if last else "x", channels, 8)
    if extra == "pooling":
        value = add("Add", value, add("GlobalAveragePool", value))
    if extra == "stride":
        coarse = convolve(add("SpaceToDepth", value, blocksize=2), 32, 32)
        value = add("DepthToSpace", coarse, blocksize=2)
    for _ in range(layers - 2):
        value = convolve(add("Relu", value), 8, 8)
    # Its results lie between 0 and 1, where nothing is clipped.
    value = convolve(add("Relu", value), 8, channels * scale**2, 0.15, 0.5)
    value = add("DepthToSpace", value, blocksize=scale)
    value = add("Transpose", value, perm=[0, 2, 3, 1]) if last else value
    shape = [1, *sides, channels] if last else [1, channels, *sides]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
        for n, s in (("x", shape), (value, None))
    ]
    graph = helper.make_graph(nodes, "test", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def whole(path, planes):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: planes[None].astype("f4")})[0][0]


@pytest.mark.parametrize(("scale", "layers"), [(2, 4), (3, 5), (4, 12)])
def test_scale_and_halo_are_found_and_tiles_match_the_whole(scale, layers, photo, tmp_path):
    path, plane = network(tmp_path / "n.onnx", 1, scale, layers), photo[..., 0] / np.float32(255)
    model = dasksr.load_model(path)
    assert (model.scale, model.halo) == (scale, layers)
    expected = whole(path, plane[None])[0]
    np.testing.assert_allclose(dasksr.upscale(plane, model=path, tile=23), expected, atol=1e-5)
    if layers > 11:  # Clipping and chroma need as much of their own.
        assert np.abs(dasksr.upscale(plane, model=model, tile=23, halo=0) - expected).max() > 1e-5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_integers_are_shown_from_0_to_1(dtype, photo, tmp_path):
    path, white = network(tmp_path / "n.onnx", 3), np.iinfo(dtype).max
    image = photo.astype(dtype) * (white // 255)
    expected = whole(path, photo.transpose(2, 0, 1) / 255).transpose(1, 2, 0).clip(0, 1) * white
    errors = np.abs(dasksr.upscale(image, model=path, tile=50) - expected)
    assert errors.max() < 0.9 and errors.mean() < 0.26


def test_white_level_sets_the_range(photo, tmp_path):
    path, plane = network(tmp_path / "n.onnx"), photo[..., 0] * np.float32(40)
    result = dasksr.upscale(plane, model=path, white_level=10_000)
    np.testing.assert_allclose(result, whole(path, plane[None] / 10_000)[0] * 10_000, atol=0.05)


def test_channels_last_and_a_fixed_size_are_understood(photo, tmp_path):
    plain = dasksr.upscale(photo, model=network(tmp_path / "a.onnx", 3))
    other = network(tmp_path / "b.onnx", 3, sides=(48, 48), last=True)
    assert np.array_equal(dasksr.upscale(photo, model=other), plain)


def test_grey_and_colour_go_through_either_kind(photo, tmp_path):
    grey = photo[..., 1] / np.float32(255)
    one, three = network(tmp_path / "a.onnx", 1), network(tmp_path / "b.onnx", 3)
    expected = np.tensordot([0.299, 0.587, 0.114], whole(three, np.stack([grey] * 3)), 1)
    np.testing.assert_allclose(dasksr.upscale(grey, model=three), expected, atol=1e-5)
    expected = np.dstack([whole(one, grey[None])[0]] * 3)
    np.testing.assert_allclose(
        dasksr.upscale(np.dstack([grey] * 3), model=one), expected, atol=1e-5
    )


def test_a_strided_network_is_tiled_on_its_own_grid(photo, client, tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.engine.arrays.lazy._LEAST_SIDE", 1)
    path, plane = network(tmp_path / "n.onnx", extra="stride"), photo[..., 0] / np.float32(255)
    model, expected = dasksr.load_model(path), whole(path, plane[None])[0]
    assert model.settings["period"] == 2
    for result in (
        dasksr.upscale(plane, model=model, tile=21, client=client),
        dasksr.upscale(da.from_array(plane, 33), model=model).compute(),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    assert dasksr.upscale(plane[:31, :17], model=model).shape == (62, 34)


def windowed(path, window, pads=False, pools=False):
    """Mixes the pixels of each window. If it ``pads`` itself, as SwinIR does, it takes any size."""
    rows, columns = np.broadcast_to(window, 2)
    sides = f"[{rows}, {columns}]"
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
    windows (float[1, 1, h, w] x) => (float y) {{
        window = Constant <value = int64[4] {{1, 1, {rows}, {columns}}}> ()
        zeros = Constant <value = int64[4] {{0, 0, 0, 0}}> ()
        twice = Constant <value = float[4] {{1, 1, 2, 2}}> ()
        spread = Constant <value = float[4] {{1, 1, {rows}, {columns}}}> ()
        shape = Shape(x)
        minus = Neg(shape)
        missing = Mod(minus, window)
        ends = Concat <axis = 0> (zeros, {"missing" if pads else "zeros"})
        padded = Pad <mode = "edge"> (x, ends)
        means = AveragePool <kernel_shape = {sides}, strides = {sides}> (padded)
        blocks = Resize(means, , spread)
        mixed = Mean(padded, blocks)
        cut = Slice(mixed, zeros, shape)
        overall = GlobalAveragePool(x)
        joined = Mean(cut, {"overall" if pools else "x"})
        y = Resize(joined, , twice)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("window", [3, 6, 7, 12, 16, 48, 96, (4, 6)])
def test_any_window_period_is_found(window, pads, tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.engine.arrays.lazy._LEAST_SIDE", 1)
    path, period = windowed(tmp_path / "n.onnx", window, pads), np.lcm.reduce(np.ravel(window))
    model, plane = dasksr.load_model(path), np.random.default_rng(0).random((211, 305), "f4")
    assert model.settings["period"] == period and model.training["finite_halo"]
    padded = np.pad(plane, [(0, -side % period) for side in plane.shape], "symmetric")
    expected = whole(path, padded[None])[0, :422, :610]
    for result in (
        dasksr.upscale(plane, model=model, tile=50),
        dasksr.upscale(da.from_array(plane, 71), model=model).compute(),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("window", [1, 7, 16])
def test_the_period_is_found_under_global_pooling_too(window, tmp_path):
    model = dasksr.load_model(windowed(tmp_path / "n.onnx", window, pads=True, pools=True))
    assert (model.settings["period"], model.training["finite_halo"]) == (window, False)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_symbolic_channel_axis_is_found_by_running(channels, last, photo, tmp_path):
    graph = onnx.load(network(tmp_path / "n.onnx", channels, last=last))
    for axis, side in enumerate(graph.graph.input[0].type.tensor_type.shape.dim):
        side.dim_param = f"axis{axis}"
    onnx.save(graph, tmp_path / "symbolic.onnx")
    dasksr.load_model(tmp_path / "symbolic.onnx").save(tmp_path / "m.zarr")
    expected = dasksr.upscale(photo, model=tmp_path / "n.onnx")
    assert np.array_equal(dasksr.upscale(photo, model=tmp_path / "m.zarr"), expected)


def test_a_network_without_a_finite_halo_says_how_large_its_seams_are(photo, cli, tmp_path):
    network(tmp_path / "n.onnx", extra="pooling")
    tifffile.imwrite(tmp_path / "in.tif", photo)
    result = cli("upscale", "in.tif", "out.tif", "--model", "n.onnx", "--halo", 8)
    assert result.returncode == 0
    assert "n.onnx has no finite halo" in result.stderr
    assert 1 < float(result.stderr.split("seams reach ")[1].split()[0]) < 255


def test_the_peer_network_matches_its_whole_run(shared, photo):
    path, plane = shared.parent / "peers" / "fsrcnn-x3.onnx", photo[..., 0] // 2 + 64
    expected = (whole(path, plane[None] / np.float32(255))[0] * 255).clip(0, 255)
    assert np.abs(dasksr.upscale(plane, model=path, tile=40) - expected).max() < 0.9


def with_external_weights(folder, location):
    folder.mkdir()
    model = onnx.load(network(folder / "n.onnx"))
    onnx.save(
        model, folder / "n.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    (folder / "n.onnx").write_bytes(model.SerializeToString())
    return folder / "n.onnx"


def test_weights_beside_the_file_become_part_of_the_model(photo, tmp_path):
    model = dasksr.load_model(with_external_weights(tmp_path / "own", "w.bin"))
    (tmp_path / "own" / "w.bin").unlink()
    model.save(tmp_path / "m.zarr")
    expected = dasksr.upscale(photo, model=network(tmp_path / "plain.onnx"))
    assert np.array_equal(dasksr.upscale(photo, model=tmp_path / "m.zarr"), expected)
    with pytest.raises(DasksrError, match="external weights cannot be read"):
        dasksr.load_model(tmp_path / "own" / "n.onnx")


@pytest.mark.parametrize("location", ["../w.bin", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    outside = tmp_path / "w.bin"
    path = with_external_weights(
        tmp_path / "own", str(outside) if location == "absolute" else location
    )
    (tmp_path / "own" / "w.bin").rename(outside)
    (tmp_path / "own" / "link").symlink_to(outside)
    with pytest.raises(DasksrError, match=r"n\.onnx: .* outside its own folder"):
        dasksr.load_model(path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("empty", "damaged"),
        ("cut", "damaged"),
        ("text", "damaged"),
        ("same size", "not an upscaler by 2"),
        ("five channels", "1 or 3 channels"),
        ("unknown operator", "cannot load"),
    ],
)
def test_bad_files_get_a_short_error(fault, message, tmp_path, capfd):
    path = network(
        tmp_path / "n.onnx", 5 if fault == "five channels" else 1, 1 if fault == "same size" else 2
    )
    content = path.read_bytes()
    changed = {"empty": b"", "cut": content[:900], "text": b"<html>404</html>"}
    changed["unknown operator"] = content.replace(b"Relu", b"Rulu")
    path.write_bytes(changed.get(fault, content))
    with pytest.raises(DasksrError, match=rf"n\.onnx: .*{message}") as caught:
        dasksr.load_model(path)
    assert len(str(caught.value)) < len(str(path)) + 260
    assert capfd.readouterr().err == ""
