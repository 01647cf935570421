"""Finding the images in a folder."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from dasksr.core.destination import is_zarr
from dasksr.formats import registry
from dasksr.models.store import holds_model

#: Of skipped files, the most suffixes that are named.
_MOST_KINDS = 20


def find_images(path: Path) -> list[Path]:
    """The path itself or, for a folder, the images anywhere below it, in order of name."""
    return sort_out(path)[0]


def sort_out(path: Path) -> tuple[list[Path], list[Path]]:
    """What :func:`find_images` gives, and the visible files that it passes over."""
    if not path.is_dir() or is_zarr(path):
        return [path], []
    images, others = [], []
    for entry in sorted(entry for entry in path.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir() and not entry.is_symlink() and not is_zarr(entry):
            found, passed = sort_out(entry)
            images += found
            others += passed
        elif entry.suffix.lower() in registry.read_suffixes() and not holds_model(entry):
            images.append(entry)
        else:
            others.append(entry)
    return images, others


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
