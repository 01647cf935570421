"""The PSF that a user gave."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

#: A form as it was written, such as ``gaussian:1``, or a file's name and its kernel.
Part = tuple[str, np.ndarray | None]


@dataclass(frozen=True, eq=False, repr=False)
class Psf:
    """Its files have been read, but it has no scale yet."""

    parts: tuple[Part, ...]
    #: What it was read from, which no output may replace.
    files: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        """A kernel goes by its content, so that a job's record changes whenever that does."""
        return "+".join(name if kernel is None else _content(kernel) for name, kernel in self.parts)


def _content(kernel: np.ndarray) -> str:
    content = hashlib.sha256(repr(kernel.shape).encode() + kernel.tobytes())
    return f"kernel [{content.hexdigest()[:12]}]"
