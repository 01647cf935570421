"""What the name of an axis says that it is. Files and xarray's dimensions follow this one rule."""

from collections.abc import Collection, Hashable

#: By letter, the likeliest first. C's entries are bands, and S's are the samples of one colour.
_NAMES = {
    "T": ("t", "time"),
    "C": ("c", "channel", "channels", "band", "bands"),
    "Z": ("z", "depth"),
    "Y": ("y", "lat", "latitude", "row", "rows", "northing", "height"),
    "X": ("x", "lon", "longitude", "column", "columns", "col", "easting", "width"),
    "S": ("rgb", "rgba", "s"),
}


def letter_of(name: Hashable, among: str = "TCZYXS") -> str | None:
    """Which of these letters the name stands for, in any case."""
    return next((letter for letter in among if str(name).lower() in _NAMES[letter]), None)


def named(letter: str, names: Collection[Hashable]) -> list[Hashable]:
    """Those of ``names`` that stand for the letter, the likeliest first."""
    return [name for known in _NAMES[letter] for name in names if str(name).lower() == known]
