"""Finding the images in a folder."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from dasksr.core.destination import PARTIAL, REPLACED, ZARR_HEADERS, is_zarr
from dasksr.core.errors import StorageError, blaming
from dasksr.core.listing import Listing, LocalListing
from dasksr.core.location import Location
from dasksr.formats import registry
from dasksr.models.store import holds_model

#: A folder with this file holds the outputs of an archive run.
MANIFEST = "dasksr-manifest.jsonl"
#: Of skipped files, the most suffixes that are named.
_MOST_KINDS = 20


def _is_store(listing: Listing, name: str) -> bool:
    """Whether a folder is a store. Its suffix is enough, since it may have lost its metadata."""
    has_header = any(listing.exists(posixpath.join(name, header)) for header in ZARR_HEADERS)
    return has_header or (name or listing.root.name).lower().endswith(".zarr")


def _is_model(listing: Listing, store: str) -> bool:
    """Most images show their chunks or their first level, which saves reading their metadata."""
    signs = (posixpath.join(store, name) for name in ("c", "0", ".zarray", ".zgroup"))
    return not any(map(listing.exists, signs)) and holds_model(listing.root / store)


def is_plain_folder(location: Location) -> bool:
    with blaming(location, "cannot be read"):
        return location.suffix.lower() != ".zarr" and location.is_dir() and not is_zarr(location)


class Contents:
    """The files and stores at and below ``starts``, by their names in ``listing``.

    The suffix says what is an image. Hidden folders and links to folders are not entered, and nor
    are the outputs of an archive run, unless ``of_outputs``.
    """

    def __init__(
        self, listing: Listing, starts: Iterable[str] = ("",), of_outputs: bool = False
    ) -> None:
        self._listing, self._of_outputs = listing, of_outputs
        self.images: list[str] = []
        self.others: list[str] = []
        #: Folders that could not be listed, and why.
        self.unreadable: dict[str, str] = {}
        for name in starts:
            self._add(name, listing.is_folder(name))
        self._join_headers()

    def _join_headers(self) -> None:
        """A header stands for its file of pixels. Without one, it is no image."""
        parts, strays = set(), set()
        for each in (each for each in registry.known() if each.parts):
            for name in (name for name in self.images if name.lower().endswith(each.suffixes)):
                own = [*filter(self._listing.exists, each.parts_of(name))]
                if own and each.matches(self._listing.root / name, b""):
                    parts.update(own)
                else:
                    strays.add(name)
        self.images = [name for name in self.images if name not in parts and name not in strays]
        self.others = [name for name in self.others if name not in parts] + sorted(strays)

    def _add(self, name: str, is_folder: bool) -> None:
        listing, last = self._listing, posixpath.basename(name).lower()
        if not is_folder:
            is_image = last.endswith(registry.read_suffixes()) and not last.startswith(".")
        elif _is_store(listing, name):
            is_image = not (last.endswith((REPLACED, PARTIAL)) or _is_model(listing, name))
        else:
            return self._enter(name)
        (self.images if is_image else self.others).append(name)

    def _enter(self, folder: str) -> None:
        try:
            children = self._listing.children(folder)
        except OSError as error:
            where = self._listing.root / folder
            self.unreadable[folder or "."] = f"{where}: cannot be listed ({error.strerror})"
            return
        for child, is_folder in sorted(children.items()):
            name = posixpath.join(folder, child)
            self._add(name, is_folder and not (child.startswith(".") or self._is_set_apart(name)))

    def _is_set_apart(self, folder: str) -> bool:
        return not self._of_outputs and self._listing.exists(f"{folder}/{MANIFEST}")


def sort_out(path: Path) -> tuple[list[Path], list[str]]:
    """The path itself or, for a folder, its images in order of name; and what else it shows."""
    if not is_plain_folder(path):
        return [path], []
    found = Contents(LocalListing(path))
    for why in found.unreadable.values():
        raise StorageError(why)
    visible = [name for name in found.others if not posixpath.basename(name).startswith(".")]
    return [path / name for name in found.images], visible


def find_images(path: Path) -> list[Path]:
    return sort_out(path)[0]


def kinds_in_words(names: Iterable[str | Path]) -> str:
    """Of skipped files, such as "12 .mov, 3 .dng, 1 hidden"."""
    kinds = Counter(
        "hidden" if path.name.startswith(".") else path.suffix.lower() or "with no suffix"
        for path in map(Path, names)
    )
    named = kinds.most_common(_MOST_KINDS)
    if rest := kinds.total() - sum(count for _, count in named):
        named.append(("more", rest))
    words = ", ".join(f"{count:,} {kind}" for kind, count in named)
    advice = {line for kind in kinds if (line := registry.advice_for(kind))}
    return "; ".join([words, *sorted(advice)])
