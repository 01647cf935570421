"""One self-contained page that sets Lanczos and models side by side, on crops of an image."""

import base64
import json
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import imagecodecs
import numpy as np

from dasksr.core.destination import PathLike, check_destination, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image
from dasksr.core.keywords import FileKeywords, sort_keywords, spelled_out
from dasksr.core.location import as_location, local_path
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.core.words import printable, time_in_words
from dasksr.engine import estimate
from dasksr.engine.execution.workers import choose_workers
from dasksr.formats.picture import png_chunks
from dasksr.learning.contenders import Models, listed, load_contenders
from dasksr.models import DEFAULT_MODEL, Model
from dasksr.reports.crops import Crop, Search, enlarge_by_lanczos, enlarge_by_model, find_crops
from dasksr.reports.look import Look, frame_in_words
from dasksr.stages import opening
from dasksr.stages.upscaled import Upscaled

#: Of an enlarged region. More would make the page slow to open.
MAX_SHOWN_PIXELS = 4096**2


@dataclass(frozen=True)
class Comparison:
    """What :func:`compare` wrote."""

    path: Path
    scale: int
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
    scale: int | None = None,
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
    options, settings = sort_keywords(keywords | {"bands": None})
    image = opening.open_source(source, options)
    loaded = load_contenders(models, scale, **settings)
    model_files = [file for model in loaded.values() for file in model.files]
    check_destination(path, options.overwrite, [*image.files, *model_files])
    scale = next(iter(loaded.values())).scale
    whole = replace(options, region=None, ibp_tolerance=None)
    region = options.region and Upscaled(image, next(iter(loaded.values())), options).area
    if region and math.prod(region.scaled(scale).shape) > MAX_SHOWN_PIXELS:
        side = math.isqrt(MAX_SHOWN_PIXELS) // scale
        raise InputError(f"{source}: at x{scale}, a page shows a region of up to {side} x {side}")

    look = Look(image, keywords.get("bands"))
    enlarged = {name: Upscaled(image, model, whole) for name, model in loaded.items()}
    halo = max(each.halo for each in enlarged.values())
    with choose_workers(workers, None, False) as chosen:
        search = find_crops(image, look.channels, min(256, 1024 // scale), halo, region)
        look.fit([crop.pixels[crop.core.slices] for crop in search.crops])
        drawn = list(
            chosen.map(partial(_draw_sides, look, [*loaded.values()], whole), search.crops)
        )
        samples = [(index, window.scaled(scale)) for index, window in search.samples]
        seconds = {}
        for name, each in enlarged.items():
            output = opening.plan_output(Path("whole.tif"), each, whole)
            seconds[name] = estimate.predict(each, output, chosen, samples).seconds

    notes = (*_search_notes(image, search, region), *look.notes())
    regions = tuple(_as_region(crop.block) for crop in search.crops)
    height, width = image.layout.bounds.shape
    facts = {
        "name": printable(source.absolute().name),
        "size": [width, height],
        "scale": scale,
        "cores": chosen.cores,
        "models": [
            {"name": printable(name), "identity": repr(model), "time": time_in_words(seconds[name])}
            for name, model in loaded.items()
        ],
        "crops": [
            {"region": region, "frame": frame_in_words(image, crop.frame), "sides": sides}
            for region, crop, sides in zip(regions, search.crops, drawn, strict=True)
        ],
        "notes": notes,
    }
    _write_page(path, facts, options.overwrite)
    return Comparison(path, scale, regions, seconds, chosen.cores, notes)


def _as_region(window: Window) -> tuple[int, int, int, int]:
    return window.left, window.top, window.shape[1], window.shape[0]


def _draw_sides(look: Look, models: list[Model], options: Options, crop: Crop) -> list[str]:
    """The input, Lanczos and each model, as data URLs."""

    def as_url(pixels: np.ndarray) -> str:
        shown = look(pixels, crop.frame)
        shown = shown[..., :3] if shown[..., 3].min() == 255 else shown
        png = bytes(imagecodecs.png_encode(shown.copy()))
        if look.profile:  # The browser applies it.
            png = png_chunks.with_profile(png, look.profile)
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"

    sides = [crop.pixels[crop.core.slices], enlarge_by_lanczos(models[0].scale, look.layout, crop)]
    sides += [enlarge_by_model(model, options, look.layout, crop) for model in models]
    return [*map(as_url, sides)]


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
