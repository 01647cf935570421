"""How well dasksr uses this machine's cores and its GPU, against the targets for a large one.

The targets are for 16 cores and an H100 or H200. The run is sized to take under five minutes
there, and needs about 10 GB of memory and 4 GB in TMPDIR. It needs no image sets.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyvips
import tifffile
from common import one_core, print_table, race, run_command
from skimage import data

import dasksr
from dasksr.core.machine import local_cores
from dasksr.methods.devices.device import cards_named
from dasksr.methods.spandrel.method import require_spandrel

TILED = {"tile": (256, 256), "compression": "zlib", "predictor": True, "bigtiff": True}
TILED |= {"compressionargs": {"level": 1}}
#: The loop's halo is less than the network's reach, which makes it faster than a seamless one.
LOOP_TILE, LOOP_HALO = 512, 10
#: The most side of the source for one core, and for a network at x4.
PART = 4096


def photograph(side):
    one = np.vstack([data.astronaut(), data.immunohistochemistry()])
    one = one[:side, :side]
    return np.pad(one, [(0, side - one.shape[0]), (0, side - one.shape[1]), (0, 0)], "symmetric")


def seconds(function, rounds=1):
    return race({"": function}, rounds)[0][""]


def row(what, value, target=None, details=""):
    """``target`` is a comparison and a number."""
    if target is None:
        return [what, value, "", "", details]
    is_met = value >= target[1] if target[0] == "at least" else value <= target[1]
    return [what, value, "{} {}".format(*target), "yes" if is_met else "NO", details]


def lanczos(source, target):
    large = pyvips.Image.new_from_file(str(source)).resize(2, kernel="lanczos3")
    tiles = {"tile": True, "tile_width": 256, "tile_height": 256, "bigtiff": True}
    large.tiffsave(str(target), compression="deflate", predictor="horizontal", level=1, **tiles)


def core_rows(folder, side):
    """All in this process, so without start-up. One core is timed on a part of the image."""
    megapixels, in_part = (4 * length**2 / 1e6 for length in (side, min(side, PART)))
    theirs = megapixels / seconds(partial(lanczos, folder / "in.tif", folder / "out.tif"))
    for name, suffix in (("TIFF", "tif"), ("OME-Zarr", "ome.zarr")):
        run = partial(dasksr.upscale_file, dst=folder / f"new.{suffix}", overwrite=True)
        run(folder / "part.tif")  # This loads the kernels.
        with one_core():
            one = in_part / seconds(partial(run, folder / "part.tif", workers=1))
        ours = megapixels / seconds(partial(run, folder / "in.tif"))
        rates = f"{ours:.1f} output MP/s against"
        yield row(f"{name}, over one core", ours / one, ("at least", 12), f"{rates} {one:.1f}")
        yield row(f"{name}, over libvips", ours / theirs, ("at least", 4), f"{rates} {theirs:.1f}")


def card_rows(folder, image):
    yield row("The GPU", cards_named("cuda")[0].kind)
    files = "upscale", folder / "in.tif", folder / "out.tif", "--overwrite"
    general, _ = run_command(*files)
    best, _ = run_command(*files, "--model", "best", "--device", "cuda:0")
    details = f"{best:.1f} s against {general:.1f}, as whole commands"
    yield row("`best` on the GPU, over `general`", general / best, ("at least", 1), details)

    on_card = partial(dasksr.upscale, model="best", device="cuda:0")
    part = image[:2048, :2048]
    expected = on_card(part)
    for tile in (None, 1024):
        rate = len(image) ** 2 / 1e6 / seconds(partial(on_card, image, tile=tile), 2)
        yield row(f"In memory, tile {tile or 'as chosen'}", rate, ("at least", 200), "Input MP/s")
    apart = np.abs(expected.astype(np.int16) - dasksr.upscale(part, model="best")).max()
    yield row("Levels from the CPU's pixels", apart, ("at most", 1))
    changed = sum(np.count_nonzero(on_card(part, tile=n) != expected) for n in (200, 2048))
    yield row("Values that other tiles change", changed, ("at most", 0))


def plain_loop(network, source, target):
    import torch

    image, scale = tifffile.imread(source), network.scale
    large = np.empty((len(image) * scale, image.shape[1] * scale, 3), np.uint8)
    for y in range(0, len(image), LOOP_TILE):
        for x in range(0, image.shape[1], LOOP_TILE):
            top, left, reach = max(y - LOOP_HALO, 0), max(x - LOOP_HALO, 0), LOOP_TILE + LOOP_HALO
            tile = torch.from_numpy(image[top : y + reach, left : x + reach]).to(network.device)
            result = network(tile.permute(2, 0, 1)[None].contiguous().half() / 255)[0]
            result = result[:, (y - top) * scale :, (x - left) * scale :]
            result = result[:, : LOOP_TILE * scale, : LOOP_TILE * scale].mul(255).round().byte()
            rows, columns = (slice(at * scale, (at + LOOP_TILE) * scale) for at in (y, x))
            large[rows, columns] = result.permute(1, 2, 0).cpu().numpy()
    tifffile.imwrite(target, large, **TILED)


def network_rows(folder):
    """Real-ESRGAN's compact shape at x4, whose time does not depend on its weights."""
    card = cards_named("cuda")[0]
    require_spandrel("it")
    import spandrel
    import torch
    from spandrel.architectures.Compact import Compact

    torch.manual_seed(0)
    torch.save(Compact().state_dict(), path := folder / "compact.pth")
    start, model = time.perf_counter(), dasksr.load_model(path)
    yield row("Seconds to load and probe a compact network", time.perf_counter() - start)
    network = spandrel.ModelLoader(card.place).load_from_file(path).half()
    files = folder / "part.tif", folder / "out.tif"
    contenders = {
        "ours": partial(dasksr.upscale_file, *files, model=model, device="cuda:0", overwrite=True),
        "loop": partial(plain_loop, network, *files),
    }
    ours, loop = race(contenders, 2)[0].values()
    details = f"{ours:.1f} s against {loop:.1f}, file to file"
    yield row("A compact network, over a plain loop", loop / ours, ("at least", 2), details)


def or_skipped(what, rows):
    """The rows, unless the first cannot even be begun."""
    try:
        yield next(rows)
    except dasksr.InputError as error:
        yield [what, "", "", "skipped", error]
    yield from rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=16384, help="of the RGB source (16384)")
    side, start = parser.parse_args().side, time.perf_counter()
    header, image = ["", "Measured", "Target", "Met", ""], photograph(side)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tifffile.imwrite(folder / "in.tif", image, **TILED)
        tifffile.imwrite(folder / "part.tif", image[:PART, :PART], **TILED)
        title = f"{side} x {side} RGB at x2, on {local_cores(None)} cores"
        print_table(title, header, core_rows(folder, side))
        print_table("The first GPU", header, or_skipped("`best`", card_rows(folder, image)))
        print_table("A user's network", header, or_skipped("Compact", network_rows(folder)))
    print(f"\nIn all: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
