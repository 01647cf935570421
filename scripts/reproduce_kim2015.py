"""Tables 1 and 2 and Figure 4 of Kim, Park and Lee 2015, trained on T91."""

from pathlib import Path

import numpy as np
from common import parse_arguments, print_table, psnrs, read_lumas
from matplotlib.figure import Figure

import dasksr

NAMES = ["Lena", "Boat", "Butterfly", "Parrots", "Girl", "Flower"]
# Bicubic, Zeyde and corrected, for the images above.
PAPER = {
    "taps:1,3,5,7,5,3,1": [
        [25.35, 23.76, 20.54, 24.35, 29.11, 24.18],
        [28.20, 25.57, 23.64, 27.09, 31.26, 26.53],
        [28.43, 25.73, 24.06, 27.33, 31.38, 26.70],
    ],
    "taps:2,4,6,7,6,4,2": [
        [24.85, 23.36, 20.07, 23.87, 28.64, 23.76],
        [27.89, 25.26, 23.17, 26.80, 31.10, 26.18],
        [28.17, 25.49, 23.62, 27.20, 31.31, 26.43],
    ],
}
ITERATIONS = 5


def with_mean(values):
    return np.append(values, np.mean(values))


def main():
    arguments = parse_arguments(__doc__, seed=0, figure=Path("docs/kim2015-figure4.png"))
    examples = list(read_lumas(arguments.data / "t91").values())
    lumas = read_lumas(arguments.data / "kim2015")
    tests = [lumas[name] for name in NAMES]
    axes = Figure((6, 3.5), layout="constrained").subplots()
    for psf, published in PAPER.items():
        # Zeyde's method averages overlapping patches evenly.
        model = dasksr.train(
            examples, "sparse", 3, psf, arguments.seed, noise=0, hold_out=False, taper=False
        )
        steps = [
            psnrs(tests, model, ibp_iterations=0, boundary_iterations=n)
            for n in range(ITERATIONS + 1)
        ]
        ours = [with_mean(row) for row in (psnrs(tests, model, "bicubic"), steps[0], steps[-1])]
        theirs = [with_mean(row) for row in published]
        ours.append(ours[2] - ours[1])
        theirs.append(theirs[2] - theirs[1])
        rows = [
            [name, *(f"{mine:.2f} ({paper:.2f})" for mine, paper in zip(*pair, strict=True))]
            for name, *pair in zip(
                ["Bicubic", "Zeyde", "Corrected", "Gain"], ours, theirs, strict=True
            )
        ]
        for taper, suffix in [(False, " + IBP"), (True, " + IBP, tapered")]:
            for name, count in [("Zeyde", 0), ("Corrected", ITERATIONS)]:
                scores = psnrs(tests, model, boundary_iterations=count, taper=taper)
                rows.append([name + suffix, *with_mean(scores)])
        print_table(f"{psf}: PSNR in dB, with the paper's in brackets", ["", *NAMES, "Mean"], rows)
        errors = np.mean(255**2 / 10 ** (np.array(steps) / 10), axis=1)
        print(f"\nGain {ours[3][-1]:.3f} dB. MSE by iteration:", *errors.round(1))
        axes.plot(errors, marker="o", label=psf)
    axes.set(
        xlabel="Iterations of the correction (0 is Zeyde)", ylabel="Mean MSE of the six images"
    )
    axes.legend()
    axes.figure.savefig(arguments.figure, metadata={"Software": None})


if __name__ == "__main__":
    main()
