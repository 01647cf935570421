"""The ``dasksr`` command. Each subcommand imports what it needs, so that help is quick."""

import atexit
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

import dasksr
from dasksr.cli import display, inspection, learning, upscale, view
from dasksr.cli.options import GroupedCommand
from dasksr.engine.execution import progress

_ENDINGS = (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))
_GRACE_SECONDS = 5


def _examples(*lines: str) -> str:
    """The backspace keeps the lines from being wrapped into one."""
    title = "Examples" if len(lines) > 1 else "Example"
    return f"\b\n{title}:" + "".join(f"\n  dasksr {line}" for line in lines)


app = typer.Typer(
    help="Upscale very large images by learning from examples.",
    epilog=_examples("demo", "compare photo.jpg", "upscale photo.jpg large.jpg --scale 2"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        display.say(f"dasksr {dasksr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a subcommand."""


_COMMANDS: dict[Callable[..., None], list[str]] = {
    learning.demo: ["demo", "demo --scale 4 --model sparse --out sparse.png"],
    view.view: [
        "view slide.svs --scale 4",
        "view scene.tif --model general --model best",
        "view large.tif --scale 1",
    ],
    inspection.compare: [
        "compare scene.tif",
        "compare scene.tif --model general --model sparse --region 4000,2500,300,200",
    ],
    upscale.upscale: [
        "upscale photo.jpg large.jpg",
        "upscale scene.tif large.cog.tif --scale 4 --dry-run",
        "upscale scans/ large-scans/ --model fast",
    ],
    upscale.verify: ["verify large.tif"],
    inspection.psf: ["psf beads.tif --out psf.npy", "psf stars.fits --scale 3 --plot psf.pdf"],
    learning.train: [
        "train sharp/ --out my.zarr --method sparse --scale 3 --psf gaussian:2",
        "train --pairs low/ high/ --out camera.zarr --minutes 5",
    ],
    learning.evaluate: [
        "evaluate sharp/ --model my.zarr",
        "evaluate sharp/ --model general --model sparse --report scores.png",
    ],
    inspection.info: ["info scene.tif", "info sparse --scale 3 --plot atoms.png"],
}
for command, lines in _COMMANDS.items():
    app.command(cls=GroupedCommand, epilog=_examples(*lines))(command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        display.warn(record.getMessage())


def _end_on_signals() -> None:
    """End a job on Ctrl-C, SIGTERM or SIGHUP by an exception, so that it records its tiles."""
    for ending in _ENDINGS[1:]:
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, lambda number, _frame: sys.exit(128 + number))
    # A huge tile or a codec can hold the main thread for minutes. So another thread ends the
    # process after a grace period, which is safe because jobs can resume after any sudden end.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def insist() -> None:
        while (number := reader.recv(1)[0]) not in _ENDINGS:
            pass
        progress.interrupted.set()
        time.sleep(_GRACE_SECONDS)
        with suppress(OSError):
            display.warn("Stopped. The same command resumes an upscaling job.")
        os._exit(128 + number)

    threading.Thread(target=insist, daemon=True).start()


def main() -> None:
    # Collecting garbage among numba's and Zarr's imports, and again at exit, would take a tenth of
    # a small job's time. Pixels are freed by reference counts, and do not wait for it.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Libraries log the faults that reach us as exceptions anyway, often with a traceback.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("dasksr").addHandler(_Notices())
    logging.getLogger("dasksr").setLevel(logging.INFO)
    _end_on_signals()
    try:
        app()
    except (dasksr.DasksrError, OSError, MemoryError) as error:
        if os.environ.get("DASKSR_TRACEBACK"):
            raise
        display.warn(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)
