"""Train the patch models that ship in the package, on the openly licensed photographs alone."""

from common import parse_arguments

import dasksr
from dasksr.models import BUILTIN_FOLDER, BUILTIN_SCALES, builtin_path

# Chosen on every sixth image of T91; compare_settings.py prints the comparisons.
SETTINGS = {
    "neighbor": {},
    "sparse": {"pairs": 300_000, "atoms": 2048, "sparsity": 1, "boundary_iterations": 1},
}


def main():
    examples = parse_arguments(__doc__).data / "train-open"
    BUILTIN_FOLDER.mkdir(exist_ok=True)
    for method, settings in SETTINGS.items():
        for scale in BUILTIN_SCALES:
            model = dasksr.train(
                examples,
                method,
                scale,
                "bicubic",
                noise=0,
                hold_out=False,
                progress=True,
                **settings,
            )
            model.save(builtin_path(method, scale), overwrite=True)
            print(model, flush=True)


if __name__ == "__main__":
    main()
