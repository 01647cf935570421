"""Reading by window from a source that gives only full-width bands."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np

from dasksr.core.image import Index, Layout, Reader
from dasksr.core.window import Window
from dasksr.formats.spool import Panels

_BAND_BYTES = 4 * 1024**2
#: The tasks that are under way may straddle two frames.
FRAMES_KEPT = 2
_PANEL, _MOST_FILES = 256, 8


class _Frame:
    """Each band is decoded once, when it is first needed, into files that have no names."""

    def __init__(self, layout: Layout, decode: Callable[[Window], np.ndarray], rows: int) -> None:
        self._bounds, self._decode = layout.bounds, decode
        self._step = math.ceil(_BAND_BYTES / (layout.nbytes // layout.bounds.bottom) / rows) * rows
        self._bands: dict[int, Future[None]] = {}
        count = min(_MOST_FILES, math.ceil(layout.bounds.right / _PANEL))
        files = [tempfile.TemporaryFile(buffering=512) for _ in range(count)]  # noqa: SIM115
        self._panels = Panels(files, layout, _PANEL)
        weakref.finalize(self, self._panels.close)

    def _numbers(self, window: Window) -> range:
        return range(window.top // self._step, math.ceil(window.bottom / self._step))

    def _keep(self, number: int, after: Future[None] | None = None) -> None:
        if after:
            after.result()
        top, bounds = number * self._step, self._bounds
        area = Window(top, 0, min(top + self._step, bounds.bottom), bounds.right)
        self._panels.write((), area, self._decode(area))

    def read(self, window: Window) -> np.ndarray:
        """Threads that need the same bands share them out, and only then wait for each other."""
        bands = []
        for number in self._numbers(window):
            bands.append(band := self._bands.setdefault(number, own := Future[None]()))
            if band is own:
                try:
                    self._keep(number)
                    own.set_result(None)
                except BaseException as error:
                    del self._bands[number]  # The task may be tried again.
                    own.set_exception(error)
                    raise
        for band in bands:
            band.result()
        return self._panels.read((), window)

    def read_ahead(self, window: Window, thread: ThreadPoolExecutor) -> np.ndarray:
        """No band is skipped, and ``thread`` goes on by the window's height."""
        bands, needed = self._bands, self._numbers(window)
        for number in self._numbers(self._bounds)[len(bands) : needed.stop + len(needed)]:
            bands[number] = thread.submit(self._keep, number, bands.get(number - 1))
        try:
            bands[needed[-1]].result()
        except Exception:
            bands.clear()  # Another try starts from the top.
            raise
        return self._panels.read((), window)


@contextmanager
def by_window(layout: Layout, decode: Reader, rows: int, in_order: bool) -> Iterator[Reader]:
    """``decode`` is asked for bands of a multiple of ``rows``.

    Unless they must come ``in_order``, threads can share the reader if they can share ``decode``.
    """
    plane = Layout((*layout.bounds.shape, layout.channels), layout.dtype, 2)
    if plane.nbytes <= _BAND_BYTES:
        whole = lru_cache(FRAMES_KEPT)(lambda index: decode(index, plane.bounds))
        yield lambda index, window: whole(index)[window.slices]
        return
    frames = lru_cache(FRAMES_KEPT)(lambda index: _Frame(plane, partial(decode, index), rows))
    lock, thread = threading.Lock(), ThreadPoolExecutor(1, "dasksr-reader")

    def read(index: Index, window: Window) -> np.ndarray:
        with lock:
            frame = frames(index)
        return frame.read_ahead(window, thread) if in_order else frame.read(window)

    try:
        yield read
    finally:
        thread.shutdown(cancel_futures=True)
        frames.cache_clear()
