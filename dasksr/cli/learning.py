"""``dasksr demo``, ``train`` and ``evaluate``."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import dasksr
from dasksr.cli import display
from dasksr.cli.options import (
    MODEL,
    PSF_HELP,
    AsJson,
    Images,
    ModelName,
    ModelNames,
    Overwrite,
    Scale,
    given,
    taking,
)
from dasksr.core.destination import check_destination
from dasksr.core.errors import InputError, blaming, check_choice
from dasksr.core.location import local_path
from dasksr.core.words import printable

Noise = Annotated[
    float | None, Option(metavar="SIGMA", help="The sensor's noise, in the images' own values.")
]
Photons = Annotated[
    float | None, Option(help="Shot noise, for this many photons in the brightest pixel.")
]
_PAIRS_HELP = "LOW HIGH: files or folders of real pairs, matched by name, in place of IMAGES."


def _with_pairs(options: dict[str, Any], takes_count: bool) -> dict[str, Any]:
    """Of ``--pairs LOW HIGH``, the option gets the first and the argument the second."""
    if (pairs := options.pop("pairs", None)) is None:
        return options
    if takes_count and re.fullmatch(r"[-+]?\d[\d_]*", pairs):
        return options | {"pairs": int(pairs)}
    if len(options["images"]) != 1:
        raise InputError("--pairs LOW HIGH takes two files or two folders, and no other images")
    return options | {"low": pairs, "images": options["images"][0]}


def demo(
    out: Annotated[
        Path | None, Option(help="[default: dasksr-demo.png, or the next free number]")
    ] = None,
    scale: int = 3,
    model: ModelName = "general",
    overwrite: Overwrite = False,
) -> None:
    """Upscale a sample picture, and save it before and after."""
    from dasksr.reports.demo import PANELS, free_name, run_demo

    out = local_path(out or free_name(Path("dasksr-demo.png")))
    loaded = dasksr.load_model(model, scale)
    scores = run_demo(out, loaded, overwrite)
    display.say(f"Saved {out}: {PANELS}")
    ours, plain = scores["model"]["psnr"], scores["lanczos"]["psnr"]
    display.say(f"PSNR at x{scale}: {model} {ours:.2f} dB, Lanczos {plain:.2f} dB")


@taking("boundary_iterations", "weights", "workers", "scheduler")
def train(
    images: Images,
    out: Annotated[Path, Option(help="Where to save the model, such as model.zarr.")],
    method: Annotated[
        str | None,
        Option(help="neighbor, sparse, conv, or a plugin's. [default: neighbor; conv for pairs]"),
    ] = None,
    scale: Annotated[int | None, Option(help="From 2 to 8. [default: 2, or the pairs']")] = None,
    psf: Annotated[str | None, Option(help=f"{PSF_HELP} [default: bicubic]")] = None,
    noise: Noise = None,
    photons: Photons = None,
    seed: int = 0,
    pairs: Annotated[
        str | None,
        Option(
            metavar="LOW HIGH|N",
            help=f"{_PAIRS_HELP} N: the patches to sample. [default: 50000; JKC 500000]",
        ),
    ] = None,
    hold_out: Annotated[bool, Option(help="Score on crops that training does not see.")] = True,
    patch_size: Annotated[int | None, Option(help="In output pixels.")] = None,
    scheme: Annotated[int | None, Option(help="neighbor: 1, 2 or 3. [default: 3]")] = None,
    clusters: Annotated[
        int | None, Option(help="neighbor: 0 turns JKC off. [default: 450]")
    ] = None,
    prototypes: Annotated[int | None, Option(help="neighbor: per cluster. [default: 14]")] = None,
    neighbors: Annotated[int | None, Option(help="neighbor: K, up to 16. [default: 15]")] = None,
    atoms: Annotated[int | None, Option(help="sparse: dictionary size. [default: 1000]")] = None,
    sparsity: Annotated[int | None, Option(help="sparse: atoms per patch. [default: 3]")] = None,
    minutes: Annotated[float | None, Option(help="conv: the time budget. [default: 10]")] = None,
    steps: Annotated[
        int | None, Option(help="conv: a number of steps, in place of a time.")
    ] = None,
    start_from: Annotated[
        str | None, Option(help="conv: a model, or scratch. [default: clean; general if mixed]")
    ] = None,
    mixed: Annotated[
        bool | None, Option("--mixed", help="conv: also learn other blurs, JPEG and soft scenes.")
    ] = None,
    width: Annotated[
        int | None, Option(help="conv: channels between blocks. [default: 16]")
    ] = None,
    codes: Annotated[int | None, Option(help="conv: channels in a block. [default: 32]")] = None,
    depth: Annotated[int | None, Option(help="conv: blocks. [default: 2, or the start's]")] = None,
    setting: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="Any setting of the method. Repeat it for several."
        ),
    ] = None,
    overwrite: Overwrite = False,
    **keywords: Any,
) -> None:
    """Make a model from your own images, scale and PSF. A stopped conv training resumes."""
    options = _with_pairs(given(locals(), "out", "overwrite", "setting"), takes_count=True)
    from dasksr.formats.folders import find_images
    from dasksr.learning.training import default_method, trainable

    kind = trainable(method := method or default_method(options.get("low")))
    for name, _, text in (pair.partition("=") for pair in setting or ()):
        check_choice(f"a setting of {method}", name, kind.Settings.names())
        with blaming(f"--set {name}={text}", "the value must be a number, true or false"):
            is_text = isinstance(getattr(kind.Settings, name, None), str)
            options[name] = text if is_text else json.loads(text.lower())
    paths = [*images, *filter(None, [options.get("low")])]
    sources = [found for path in paths for found in find_images(local_path(path))]
    check_destination(local_path(out), overwrite, sources + ([local_path(psf)] if psf else []))
    checkpoint = out.with_name(f"{out.name}.checkpoint.npz") if kind.resumes else None
    model = dasksr.train(**options, checkpoint=checkpoint, progress=True)
    model.save(out, overwrite)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    display.say(f"Wrote {out}: {model!r}, {kind.summary.format(**model.training)}")


@taking(*{*MODEL} - {"ibp_tolerance"}, "device", "workers", "scheduler")
def evaluate(
    images: Images,
    model: ModelNames = None,
    scale: Scale = None,
    psf: Annotated[str | None, Option(help=f"{PSF_HELP} [default: the model's]")] = None,
    noise: Noise = None,
    photons: Photons = None,
    pairs: Annotated[str | None, Option(metavar="LOW HIGH", help=_PAIRS_HELP)] = None,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, Option(help="Draw quality, cost and error maps in this .png, .pdf or .svg.")
    ] = None,
    overwrite: Overwrite = False,
    **keywords: Any,
) -> None:
    """Score models beside bicubic and Lanczos.

    Sharp images are degraded and enlarged again. Several models all get the same input.
    """
    options = _with_pairs(given(locals(), "model", "as_json"), takes_count=False)
    scores = dasksr.evaluate_models(models=model or "general", **options, progress=True)
    tables = list(scores.values())
    if as_json:
        display.show_json(tables if len(tables) > 1 else tables[0])
    else:
        _show_scores(scores)
    if report:
        (display.warn if as_json else display.say)(f"Wrote {report}")


def _show_scores(scores: dict[str, dict[str, Any]]) -> None:
    """One table, with a column for each interpolation and each model."""
    first = next(iter(scores.values()))
    columns = [(name, first, name) for name in ("bicubic", "lanczos")]
    columns += [(name if len(scores) > 1 else "model", t, "model") for name, t in scores.items()]
    names = ["", *(printable(row["name"]) for row in first["images"]), "mean"]
    width = max(map(len, names))
    texts = [[name.ljust(width) for name in names]]
    for title, table, key in columns:
        rows = (row[key] for row in [*table["images"], table["mean"]])
        cells = [printable(title), *(f"{row['psnr']:8.2f} / {row['ssim']:.4f}" for row in rows)]
        texts.append([cell.rjust(max(17, len(cells[0]) + 2)) for cell in cells])
    models = ", ".join(table["model"] for table in scores.values())
    display.say(f"{models}, PSF {first['psf']}: PSNR in dB / SSIM")
    for line in zip(*texts, strict=True):
        display.say("".join(line))
