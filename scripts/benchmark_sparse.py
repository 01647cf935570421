"""OMP against SPAMS, training against scikit-learn, and a whole `upscale`, on one core."""

from functools import partial

import numpy as np
import spams
from common import one_core, parse_arguments, print_table, race, read_lumas
from sklearn.decomposition import MiniBatchDictionaryLearning

import dasksr
from dasksr import methods
from dasksr.engine.execution.workers import Threads
from dasksr.learning.sources import open_sources
from dasksr.methods import Training
from dasksr.methods.patches.base import unit_rows
from dasksr.methods.patches.sampling import sample_pairs
from dasksr.methods.sparse.omp import Pursuit

PSF = "taps:1,3,5,7,5,3,1"
SPARSITY = 3


def spams_omp(atoms, signals, dtype):
    columns, dictionary = (np.asfortranarray(rows.T, dtype) for rows in (signals, atoms))
    return partial(spams.omp, columns, dictionary, L=SPARSITY, numThreads=1)


def representation_error(atoms, signals):
    """The share of the energy that three atoms leave, with SPAMS as the judge of every side."""
    atoms = unit_rows(atoms)
    rest = signals - spams_omp(atoms, signals, float)().T @ atoms
    return f"{100 * np.sum(rest**2) / np.sum(signals**2):.2f}%"


def compare_omp(atoms, signals):
    seconds, _ = race(
        {
            "SPAMS, float64": spams_omp(atoms, signals, np.float64),
            "SPAMS, float32": spams_omp(atoms, signals, np.float32),
            "dasksr": lambda: Pursuit(atoms, SPARSITY)(signals),
        }
    )
    rows = [[name, t / len(signals) * 1e6, t / seconds["dasksr"]] for name, t in seconds.items()]
    title = f"OMP: {atoms.shape} atoms, sparsity {SPARSITY}, Gram matrix included"
    print_table(title, ["", "µs per signal", "Ratio to dasksr"], rows)


def compare_training(train, signals, unseen):
    def peer(alpha):
        return (
            MiniBatchDictionaryLearning(1000, alpha=alpha, random_state=0).fit(signals).components_
        )

    contenders = {f"scikit-learn, alpha {alpha}": partial(peer, alpha) for alpha in (0.3, 1, 3)}
    contenders["dasksr"] = lambda: train().dictionaries["plain"]["atoms"]
    seconds, atoms = race(contenders, rounds=1)
    rows = [
        [
            name,
            t,
            t / seconds["dasksr"],
            *(representation_error(atoms[name], s) for s in (signals, unseen)),
        ]
        for name, t in seconds.items()
    ]
    title = "Training: one dictionary by scikit-learn, and a whole `train` with both pairs"
    print_table(title, ["", "Seconds", "Ratio to dasksr", "Error", "Error, second sample"], rows)


def time_upscale(image, papers):
    rows = []
    for name, model in [
        ("Paper's settings", papers),
        *(("Built in", dasksr.load_model("sparse", s)) for s in (2, 3, 4)),
    ]:
        variants = {count: model.with_settings(boundary_iterations=count) for count in (0, 1, 3)}
        seconds, _ = race(
            {n: partial(dasksr.upscale, image, model=m, workers=1) for n, m in variants.items()}
        )
        rows.append(
            [
                f"{name}, x{model.scale}",
                *(image.size * model.scale**2 / t / 1e6 for t in seconds.values()),
            ]
        )
    print_table(
        "Output MP/s of `upscale`", ["Model", "No correction", "1 iteration", "3 iterations"], rows
    )


@one_core()
def main():
    data = parse_arguments(__doc__).data
    examples = list(read_lumas(data / "t91").values())
    train = partial(dasksr.train, examples, "sparse", 3, PSF, noise=0, workers=1)
    model = train()
    method, pair = methods.set_up("sparse", model.degradation, {}), model.dictionaries["plain"]

    def features(seed):
        windows, _ = sample_pairs(method, Training(open_sources(examples), 3, seed, Threads(1)))
        signals = windows.reshape(len(windows), -1) @ pair["analysis"]
        return signals / signals.std()

    # Seed 0 gives the very signals that `train` learns from.
    signals = features(0)
    compare_omp(pair["atoms"], signals)
    compare_training(train, signals, features(1))
    (image,) = read_lumas(data / "domains" / "aerial").values()
    time_upscale(image[:768, :768], model)


if __name__ == "__main__":
    main()
