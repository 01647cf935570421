"""One self-contained page that sets Lanczos and models side by side, on crops of an image."""

import base64
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from dasksr.api.arguments import options_and_settings
from dasksr.core.destination import PathLike, check_destination, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Block, Image
from dasksr.core.keywords import FileKeywords, Scale, spelled_out
from dasksr.core.layout import Index
from dasksr.core.location import as_location, local_path
from dasksr.core.pieces import Piece, cut_pieces
from dasksr.core.window import Window
from dasksr.core.words import printable, time_in_words
from dasksr.engine import estimate
from dasksr.engine.execution.devices import each_on_device, pixels_shown
from dasksr.engine.execution.workers import Workers, choose_workers
from dasksr.learning.contenders import Models, baseline, listed, load_contenders
from dasksr.models import DEFAULT_MODEL
from dasksr.reports.crops import Crop, Search, find_crops
from dasksr.reports.look import Look, frame_in_words
from dasksr.stages import opening
from dasksr.stages.target import area_of
from dasksr.stages.upscaled import Upscaled

#: The most output pixels of a region. More would make the page slow to open.
MAX_SHOWN_PIXELS = 4096**2


@dataclass(frozen=True)
class Comparison:
    """What :func:`compare` wrote."""

    path: Path
    #: One factor, or those down and across.
    scale: float | tuple[float, float]
    #: The crops as X, Y, W and H, the most detailed first.
    regions: tuple[tuple[int, int, int, int], ...]
    #: For each model, about how long the whole image would take to become a TIFF, on ``cores``.
    seconds: dict[str, float]
    cores: int
    #: How the crops were picked and are shown, as the page says it.
    notes: tuple[str, ...]


@spelled_out
def compare(
    src: PathLike,
    out: PathLike | None = None,
    models: Models = DEFAULT_MODEL,
    scale: Scale = None,
    *,
    workers: int | None = None,
    **keywords: Unpack[FileKeywords],
) -> Comparison:
    """Write an HTML page that shows Lanczos against each model, on a few crops of an image.

    Parameters
    ----------
    src
        An image file, store or URL of any size. Only a bounded part of it is read.
    out
        By default ``NAME-compare.html`` in the current folder.
    models
        One or several: built-in names, paths or `Model` objects.
    bands
        One to three numbers from 1, of the bands to show. By default the first three.
    region
        The window to show, in place of the most detailed ones.
    scale, workers, **keywords
        As in :func:`upscale_file`.

    Returns
    -------
    Comparison
        The page's path, its crops, and each model's time for the whole image.

    Examples
    --------
    >>> page = dasksr.compare("scene.tif", "page.html", ["general", "fast"])
    >>> list(page.seconds)
    ['general', 'fast']
    """
    source, models = as_location(src), listed(models)
    path = local_path(out or f"{Path(source.absolute().name).stem}-compare.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the name must end in .html")
    options, settings = options_and_settings(scale, keywords | {"bands": None})
    image = opening.open_source(source, options)
    loaded = load_contenders(models, None, **settings)
    with choose_workers(workers, None, False) as chosen:  # As for the whole image, which is timed.
        placed = each_on_device(
            [*loaded.values()], options.device, pixels_shown(image.layout), chosen
        )
    loaded = dict(zip(loaded, placed, strict=True))
    model_files = [file for model in loaded.values() for file in model.files]
    check_destination(path, options.overwrite, [*image.files, *model_files, *options.files])
    if not (options.scale or options.size or options.resolution or options.like or options.guide):
        options = replace(options, scale=next(iter(loaded.values())).scale)
    whole = replace(options, region=None, ibp_tolerance=None)
    enlarged = {name: Upscaled(image, model, whole) for name, model in loaded.items()}
    first = next(iter(enlarged.values()))
    region = options.region and area_of(image, options)
    if region and math.prod(first.grid.over(region).shape) > MAX_SHOWN_PIXELS:
        side = int(math.isqrt(MAX_SHOWN_PIXELS) / first.scale)
        raise InputError(
            f"{source}: at x{first.scale:.4g}, a page shows a region of up to {side} x {side}"
        )

    look, covered = Look(image, keywords.get("bands")), first.grid.under(first.layout.bounds)
    with choose_workers(workers, None, False) as chosen:
        search = find_crops(
            image, look.channels, min(256, int(1024 / first.scale)), region, covered
        )
        look.fit([crop.pixels for crop in search.crops])
        sides = [baseline(image, whole), *enlarged.values()]
        drawn = _draw_sides(look, sides, search.crops, chosen)
        samples, seconds = [_over(first, *block) for block in search.samples], {}
        for name, each in enlarged.items():
            output = opening.plan_output(Path("whole.tif"), each, whole)
            seconds[name] = estimate.predict(each, output, chosen, samples).seconds

    scales = first.grid.rows.scale, first.grid.columns.scale
    even = first.grid.even_scale and float(f"{first.grid.even_scale:.3g}")
    shown: Any = (int(even) if even % 1 == 0 else even) if even else scales
    notes = (*_search_notes(image, search, region), *look.notes())
    regions = tuple(_as_region(crop.block) for crop in search.crops)
    displayed = image.metadata.displayed
    facts = {
        "name": printable(source.absolute().name),
        "size": displayed(image.layout.bounds.shape),
        "scale": shown if even else "{:.3g} across, {:.3g} down".format(*displayed(scales)),
        "enlarged": displayed(first.layout.bounds.shape),
        "cores": chosen.cores,
        "models": [
            {
                "name": printable(name),
                "identity": each.models_in_words,
                "time": time_in_words(seconds[name]),
            }
            for name, each in enlarged.items()
        ],
        "crops": [
            {"region": region, "frame": frame_in_words(image, crop.frame), "sides": sides}
            for region, crop, sides in zip(regions, search.crops, drawn, strict=True)
        ],
        "notes": notes,
    }
    _write_page(path, facts, options.overwrite)
    return Comparison(path, shown, regions, seconds, chosen.cores, notes)


def _as_region(window: Window) -> tuple[int, int, int, int]:
    return window.left, window.top, window.shape[1], window.shape[0]


def _over(image: Upscaled, index: Index, window: Window) -> Block:
    """The output's block that lies over one of the original."""
    if (span := image.grid.depth) and (z := image.depth_axis) is not None:
        index = (
            *index[:z],
            min(int(span.to_output(index[z] + 0.5)), span.length - 1),
            *index[z + 1 :],
        )
    return index, image.grid.over(window)


def _as_url(look: Look, index: Index, pixels: np.ndarray) -> str:
    shown = look(pixels, index)
    shown = shown[..., :3] if shown[..., 3].min() == 255 else shown
    png = look.png(shown)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _draw_sides(
    look: Look, sides: list[Upscaled], crops: list[Crop], workers: Workers
) -> list[list[str]]:
    """For each crop: the input, Lanczos and each model, as data URLs."""
    drawn = [[_as_url(look, crop.frame, crop.pixels)] for crop in crops]
    order = sorted(range(len(crops)), key=lambda number: crops[number][:2])
    for side in sides:
        pieces = cut_pieces(side, (_over(side, *crops[number][:2]) for number in order))
        for number, pixels in zip(order, workers.map(Piece.read, pieces), strict=True):
            drawn[number].append(_as_url(look, crops[number].frame, pixels[..., look.channels]))
    return drawn


def _search_notes(image: Image, search: Search, region: Window | None) -> list[str]:
    notes = []
    if search.is_blank:
        notes.append("The pixels that were looked at are flat or missing. Try another --region.")
    elif search.windows > len(search.crops):
        among = f"{search.windows} {'frames' if region else 'windows'}"
        notes.append(f"This shows the most detailed of the {among} that were looked at.")
    if search.top_rows:
        notes.append(
            f"This {image.format_name} can only be decoded from the top, so only its first "
            f"{search.top_rows:,} rows were searched. Use --region for another part."
        )
    if image.layout.labels or image.layout.class_bands:
        notes.append(
            f"{'The values' if image.layout.labels else 'Some bands'} were taken for classes, "
            "which every side only repeats. "
            "--no-labels sends them through the models."
        )
    return notes


def _write_page(path: Path, facts: dict[str, Any], overwrite: bool) -> None:
    # Without "<", nothing in a file's name can end the element that holds the facts.
    text = json.dumps(facts).replace("<", r"\u003c")
    page = Path(__file__).with_suffix(".html").read_text("utf-8").replace("{{facts}}", text)
    with staged(path, overwrite) as draft, blaming(path, "cannot be written"):
        draft.write_text(page, "utf-8")
