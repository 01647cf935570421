"""Tables II and III of Bevilacqua et al. 2013, trained on T91."""

import numpy as np
from common import parse_arguments, print_table, psnrs, read_lumas

import dasksr

ROWS = {
    "Scheme 1": {"scheme": 1, "clusters": 0},
    "Scheme 2": {"scheme": 2, "clusters": 0},
    "Scheme 3": {"scheme": 3, "clusters": 0},
    "Scheme 3 + JKC": {},
}
# Bird, Butterfly, Hat and Head, for each row.
PAPER = {
    3: [
        [32.66, 25.30, 29.27, 32.21],
        [32.98, 25.46, 29.30, 32.30],
        [32.85, 25.37, 29.26, 32.26],
        [33.37, 26.36, 29.65, 32.28],
    ],
    4: [
        [30.06, 22.77, 27.71, 30.90],
        [30.41, 23.03, 27.80, 31.05],
        [30.45, 23.12, 27.84, 31.07],
        [30.41, 23.41, 27.85, 30.92],
    ],
}


def main():
    arguments = parse_arguments(__doc__, seed=0)
    examples = list(read_lumas(arguments.data / "t91").values())
    tests = read_lumas(arguments.data / "bevilacqua2013")
    for scale, published in PAPER.items():
        rows = []
        for (name, settings), theirs in zip(ROWS.items(), published, strict=True):
            model = dasksr.train(
                examples,
                "neighbor",
                scale,
                "gaussian:1+bicubic",
                arguments.seed,
                noise=0,
                hold_out=False,
                **settings,
            )
            ours = psnrs(tests.values(), model)
            # The paper's mean of 30.415 rounds up.
            pairs = zip([*ours, np.mean(ours)], [*theirs, np.mean(theirs) + 1e-9], strict=True)
            rows.append([name, *(f"{mine:.2f} ({paper:.2f})" for mine, paper in pairs)])
        plain = psnrs(tests.values(), model, "bicubic")
        rows.insert(0, ["Bicubic", *plain, np.mean(plain)])
        print_table(
            f"x{scale}: PSNR in dB, with the paper's in brackets", ["", *tests, "Mean"], rows
        )


if __name__ == "__main__":
    main()
