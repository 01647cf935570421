"""All that dasksr knows of a format. docs/extending.md shows how to add one."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import IO, Any

from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Layout
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options

#: A signature lies within so many bytes of a file's start.
START = 1024
COLORS = ("bands", "rgb", "cmyk", "lab")
ALPHAS = ("straight", "premultiplied", "mask")


@dataclass(frozen=True)
class Limits:
    """What a format can be written with. An image that is past them is refused before the work."""

    #: By name. None allows all.
    dtypes: tuple[str, ...] | None = None
    #: Of `COLORS`, and "grey" for a single band. "bands" also allows channels beyond a colour's.
    colors: Collection[str] = ("grey", "rgb")
    #: Of `ALPHAS`.
    alphas: Collection[str] = ()
    max_side: int | None = None
    max_per_inch: int | None = None
    #: Whether it holds many frames.
    stacks: bool = False
    #: The fields of `Metadata` that the writer stores. The others are blanked, and reported. Also
    #: "nodata", "mask_band" for a mask that is no channel, and "photometric" for TIFF's tag.
    keeps: Collection[str] = ()
    #: The options of writing that apply, with their defaults. A "quality" makes the output lossy.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: The choices, if "compression" is one of the options.
    compressions: tuple[str, ...] = ()
    #: What takes disk space beside the output: all the raw pixels, and a copy of the stored ones.
    spools: bool = True
    copies: bool = False

    @property
    def is_picture(self) -> bool:
        """Whether every channel must be a colour or alpha."""
        return "bands" not in self.colors


def _after_a_zero(record: bytes) -> bytes:
    return b"\0" + record


@dataclass(frozen=True)
class Seal:
    """How a file ends in its checksums. By default they follow it, where few readers look."""

    #: The file's new end, for a record of an even length.
    ending: Callable[[bytes], bytes] = _after_a_zero
    #: How many bytes of its old end that replaces.
    replaces: int = 0
    #: Writes the new length into a file that states its own.
    state_length: Callable[[IO[bytes], int], None] | None = None
    #: For a file that must end with its pixels: bytes that its writer leaves for them instead.
    room: range | None = None


@dataclass(frozen=True)
class Format:
    """A reader or writer may be named as "module:name", so that it is imported when needed."""

    name: str
    #: Of its files, in lower case. With a writer, a destination asks for the format by them.
    suffixes: tuple[str, ...] = ()
    #: A regular expression for the first `START` bytes.
    signature: bytes = b""
    #: A further test of a source, or the only one where there is no signature.
    recognizes: Callable[[Location], bool] | None = None

    #: It reads the header only. It is pickled for the workers if its ``random_access`` is true.
    reader: Callable[[Location, Options], Image] | str | None = None
    #: Which of the options "series" and "channel_axis" the reader takes. "alpha" goes with that.
    #: With "series_name", a series may be text.
    reader_options: Collection[str] = ()
    #: Whether the reader heeds world files and the like, and lists them in the image's ``files``.
    reads_side_cars: bool = False
    #: Where there is no reader: a way forward.
    advice: str = "convert it to TIFF"

    #: Makes a `Writer` of an `Output` and a `Draft`.
    writer: Callable[[Any, Any], Any] | str | None = None
    limits: Limits = Limits()
    #: For what `limits` cannot say. It is given an `Output` that is within them, and returns it,
    #: perhaps changed by `Output.keeping` or `Output.dropping`, or it raises `Output.cannot_hold`.
    fit: Callable[[Any], Any] | None = None
    #: Another format that the same suffix stands for, with some images or options.
    variant: Callable[[Layout, Metadata, Options], Format | None] | None = None
    seal: Seal = Seal()

    #: Suffixes that are read and never written.
    other_suffixes: tuple[str, ...] = ()
    #: What an archive's output ends in, where it cannot end as its source does.
    becomes: str = ".tif"
    #: If false, an archive's outputs always end in `becomes`, even though this format has a writer.
    #: That suits a writer that holds less than the reader finds.
    stays: bool = True
    #: Whether an image is a folder, and whether each file of a set opens the whole set.
    is_store: bool = False
    comes_in_sets: bool = False
    #: Where its suffix is that of a header: what the file of pixels may have in place of it.
    parts: tuple[str, ...] = ()
    #: A module that may be missing, and what to install then, as in "the x extra: pip install x".
    needs: str = ""
    install: str = ""

    @property
    def missing(self) -> str | None:
        """What to tell a user who lacks its module."""
        is_missing = self.needs and find_spec(self.needs) is None
        return f"{self.name} needs {self.install or self.needs}" if is_missing else None

    def parts_of(self, header: str) -> list[str]:
        """The names that a header's file of pixels may have."""
        stem = header.rpartition(".")[0]
        return [*dict.fromkeys(stem + s for part in self.parts for s in (part, part.upper()))]

    def matches(self, location: Location, start: bytes) -> bool:
        if not re.match(self.signature, start, re.DOTALL):
            return False
        return self.recognizes(location) if self.recognizes else bool(self.signature)

    def load(self, part: Any, location: Location) -> Any:
        """Its reader or its writer, for this file."""
        if self.missing:
            raise InputError(f"{location}: {self.missing}")
        with blaming(location, f"the code for {self.name} cannot be loaded"):
            return resolve_name(part) if isinstance(part, str) else part


def extra(name: str) -> str:
    """For `Format.install`, where one of dasksr's own extras has the module."""
    return f'the {name} extra, from a clone of dasksr: pip install ".[{name}]"'
