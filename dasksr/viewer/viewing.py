"""``dasksr.view``."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Unpack

from dasksr.api.arguments import options_and_settings
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.keywords import Scale, SourceKeywords, spelled_out
from dasksr.core.location import as_location
from dasksr.engine.execution.workers import choose_workers
from dasksr.learning.contenders import Models, listed, load_contenders
from dasksr.models import DEFAULT_MODEL
from dasksr.stages.opening import open_source
from dasksr.viewer.scene import Scene
from dasksr.viewer.server import Viewer
from dasksr.viewer.sides import Sides
from dasksr.viewer.tiles import Tiles

#: A screen has no more tiles to work on at once. Each thread may hold some 100 MB.
_MOST_THREADS = 16


@spelled_out
def view(
    src: PathLike,
    scale: Scale = None,
    models: Models = DEFAULT_MODEL,
    *,
    port: int | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **keywords: Unpack[SourceKeywords],
) -> Viewer:
    """Serve a deep-zoom page of an image's enlargement, which is computed as it is looked at.

    It returns at once. A notebook shows the result inline.

    Parameters
    ----------
    src
        An image file, store or URL of any size.
    scale
        As in :func:`upscale_file`. With 1, the file is shown as it is.
    models
        One to set against Lanczos, or several: built-in names, paths or `Model` objects.
    port
        On loopback. By default, any that is free.
    workers, client, progress, **keywords
        As in :func:`upscale_file`.

    Returns
    -------
    Viewer
        Open its ``url`` in a browser. ``wait()`` blocks until Ctrl-C, and ``close()`` ends it.

    Examples
    --------
    >>> with dasksr.view("scene.tif", scale=4, models=["general", "best"]) as viewer:
    ...     viewer.url.startswith("http://127.0.0.1:")
    True
    """
    if not isinstance(src, str | os.PathLike):
        raise InputError(f"view needs a path or a URL, not {type(src).__name__}; save it first")
    location = as_location(src)
    options, settings = options_and_settings(scale, keywords)
    source = open_source(location, options)
    loaded = load_contenders(models := listed(models), None, **settings)
    if not (options.scale or options.size or options.resolution or options.like or options.guide):
        scale = next(iter(loaded.values())).scale
    with ExitStack() as closing:
        chosen = closing.enter_context(choose_workers(workers, client, progress))
        sides = Sides(source, loaded, options, chosen)
        closing.enter_context(sides.closing)
        tiles = Tiles(
            sides, _MOST_THREADS if chosen.is_remote else min(chosen.cores, _MOST_THREADS)
        )
        closing.callback(tiles.pool.shutdown, cancel_futures=True)
        background = closing.enter_context(ThreadPoolExecutor(1))
        closing.callback(chosen.stopping.set)
        given = [{"scale": scale, "model": model, **keywords} for model in models]
        scene = Scene(location, tiles, given)
        background.submit(scene.warm_up)  # If that fails, the tiles will show why.
        return Viewer(scene, port, closing)
