"""Choosing among the named images of a file."""

from collections.abc import Sequence

from dasksr.core.errors import InputError
from dasksr.core.location import Location

_MOST_NAMED = 12


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    printable = (name if name.isprintable() else repr(name) for name in names[:_MOST_NAMED])
    return ", ".join(printable) + f" and {more:,} more" * (more > 0)


def choose(
    location: Location, names: Sequence[str], wanted: int | str | None
) -> tuple[str, tuple[str, ...]]:
    """A name, and what is to be said of the others. The end of a path will do, if it is unique."""
    if not isinstance(wanted, str):
        found = names[wanted or 0 :][:1]
    elif wanted.lstrip("/") in names:
        found = [wanted.lstrip("/")]
    else:
        found = [name for name in names if name.endswith(f"/{wanted}")]
    if len(found) != 1:
        problem = "more than one" if found else "no"
        raise InputError(
            f"{location}: has {problem} series {wanted}; it has {listed(found or names)}"
        )
    others = f"the file's other images ({listed(names[1:])}), which --series reads"
    return found[0], (others,) if wanted is None and names[1:] else ()
