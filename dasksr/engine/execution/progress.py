"""How far a run is: as a bar or lines on standard error, and as facts for the dashboard."""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from dasksr.core.words import printable

#: The most cells along a side of a map. On a larger grid, each cell stands for several tiles.
MAP_SIDE = 64
#: A job's log needs few lines.
LOG_SECONDS = 10
#: The dashboard lists this many failures, and counts the rest.
FAILURES_LISTED = 200

#: The command sets this on a signal, since its main thread may be too busy to end the run itself.
interrupted = threading.Event()
_drawing = threading.RLock()


def show_steps(steps: Iterable[Any], total: int, title: str, unit: str, done: int) -> Iterator[Any]:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # Or each of these classes would leave a thread behind.

    Bar.set_lock(_drawing)  # tqdm's own lock starts a process, which warns if a signal ends it.

    class Lines(Bar):
        def display(self, msg: Any = None, pos: Any = None) -> None:
            self.mininterval = LOG_SECONDS
            if msg is None:
                sys.stderr.write(f"{self}\n")

    kind: Any
    style: dict[str, Any]
    kind, style = Lines, {"ncols": 0, "leave": False, "position": 1}
    if sys.stderr.isatty():
        kind, style = Bar, {"mininterval": 0.2}
    counting = {"total": total, "initial": done, "unit": unit, "smoothing": 0, "miniters": 1}
    with kind(desc=printable(title), delay=1, **counting, **style) as bar:
        for step in steps:
            yield step
            bar.update()


class TileMap:
    """The state of one image's tiles, in memory that does not grow with the image."""

    def __init__(self, name: str, frames: int, rows: int, columns: int) -> None:
        self.name, self._frames, self._rows, self._columns = name, frames, rows, columns
        self._step = math.ceil(max(rows, columns) / MAP_SIDE)
        #: For each cell: finished tiles, failed tiles, and the residual's squares and count.
        self._cells: dict[tuple[int, int], list[float]] = {}

    def mark(self, tile: int, rms: float = 0, count: int = 0, failed: bool = False) -> None:
        row, column = divmod(tile % (self._rows * self._columns), self._columns)
        cell = self._cells.setdefault((row // self._step, column // self._step), [0, 0, 0, 0])
        for position, value in enumerate((not failed, failed, rms * rms * count, count)):
            cell[position] += value

    def snapshot(self) -> dict[str, Any]:
        step, cells, finished = self._step, [], 0.0
        for (row, column), (done, failed, squares, count) in self._cells.copy().items():
            tiles = min(step, self._rows - row * step) * min(step, self._columns - column * step)
            rms = math.sqrt(min(squares, 1e300) / count) if count else 0
            cells.append([row, column, round(done / tiles / self._frames, 3), failed, rms])
            finished += done
        return {
            "name": printable(self.name),
            "rows": math.ceil(self._rows / step),
            "columns": math.ceil(self._columns / step),
            "tiles": self._frames * self._rows * self._columns,
            "done": finished,
            "cells": cells,
        }


class Progress:
    """One run, of one image or of many. Any thread may report to it."""

    def __init__(self) -> None:
        self.title = ""
        #: Why the whole run failed.
        self.error = ""
        self.maps: deque[TileMap] = deque(maxlen=4)
        self._failures: list[str] = []
        self._lock = threading.Lock()
        #: Work is in any one unit, such as bytes of source, and gives the time left.
        self._counts = dict.fromkeys(
            ("files", "files_done", "files_unchanged", "files_failed", "work", "pixels"), 0.0
        )
        self._work_done = 0.0
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=30)

    def expect(self, files: int = 0, work: float = 0) -> None:
        with self._lock:
            self._counts["files"] += files
            self._counts["work"] += work

    def advance(self, work: float, pixels: int = 0) -> None:
        with self._lock:
            self._work_done += work
            self._counts["pixels"] += pixels

    def end_file(self, status: str, error: str | None = None) -> None:
        """``status`` is "done", "unchanged" or "failed"."""
        with self._lock:
            self._counts[f"files_{status}"] += 1
            if error and len(self._failures) < FAILURES_LISTED:
                self._failures.append(printable(error))

    @property
    def has_failed(self) -> bool:
        return self._counts["files_failed"] > 0

    def snapshot(self) -> dict[str, Any]:
        """Rates cover the last 30 snapshots that saw progress, so they follow the workers."""
        with self._lock:
            counts, failures = dict(self._counts), list(self._failures)
            latest = time.monotonic(), counts["pixels"], self._work_done
            if not self._samples or latest[1:] != self._samples[-1][1:]:
                self._samples.append(latest)
            seconds, pixels, work = (b - a for a, b in zip(self._samples[0], latest, strict=True))
        return counts | {
            "title": printable(self.title),
            "error": "" if printable(self.error) in failures else printable(self.error),
            "failures": failures,
            "megapixels_per_second": pixels / 1e6 / seconds if seconds else 0,
            "seconds_left": max(0, counts["work"] - latest[2]) * seconds / work if work else None,
            "maps": [tiles.snapshot() for tiles in list(self.maps)],
        }
