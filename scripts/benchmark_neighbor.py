"""A whole `upscale` against pynndescent's query plus SciPy's NNLS, on one core."""

from common import one_core, parse_arguments, print_table, race, read_lumas
from numpy.lib.stride_tricks import sliding_window_view
from pynndescent import NNDescent
from scipy.optimize import nnls

import dasksr
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.methods.patches.base import unit_rows

PEER_PATCHES = 60_000


def measure(data, scale):
    model = dasksr.load_model("neighbor", scale)
    (image,) = read_lumas(data / "domains" / "aerial").values()
    pair, count = model.dictionaries["plain"], model.settings["neighbors"]

    # The peer is spared all else: it gets its patches ready-made, and stitches nothing.
    smooth = BackProjection(model.degradation, DEFAULT_ITERATIONS).interpolate(image)
    patches = sliding_window_view(smooth, (5, 5)).reshape(-1, 25)[:PEER_PATCHES]
    queries = unit_rows((patches - patches[:, :1]) @ pair["analysis"])
    index, atoms = NNDescent(pair["atoms"], random_state=0, n_jobs=1), pair["atoms"].astype(float)

    def peer():
        found, _ = index.query(queries, count)
        return [nnls(atoms[near].T, query)[0] for near, query in zip(found, queries, strict=True)]

    index.query(queries[:9], count)  # Compiles.
    seconds, _ = race({"peer": peer, "ours": lambda: dasksr.upscale(image, model=model, workers=1)})
    theirs, ours = seconds["peer"] / len(queries), seconds["ours"] / smooth.size
    graph, exact = (
        dasksr.evaluate(data / "set5", model, search=search, workers=1)["mean"]["model"]["psnr"]
        for search in ("graph", "exact")
    )
    return [
        f"x{scale}",
        len(atoms),
        theirs * 1e6,
        ours * 1e6,
        f"{theirs / ours:.1f}",
        f"{exact - graph:.3f}",
    ]


@one_core()
def main():
    data = parse_arguments(__doc__).data
    header = ["Scale", "Atoms", "Peer, µs", "dasksr, µs", "Ratio", "Loss on Set5, dB"]
    print_table("Time per output pixel", header, [measure(data, scale) for scale in (2, 3, 4)])


if __name__ == "__main__":
    main()
