"""The one exception that users are meant to see, and the checks that raise it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral


class DasksrError(ValueError):
    """Bad input, with a message that names the cause."""


@contextmanager
def blaming(subject: object, problem: str) -> Iterator[None]:
    """Report whatever a library raises as ``subject: problem (its reason)``.

    Decoders raise nearly every kind of exception on a damaged file, so none is singled out.
    """
    try:
        yield
    except DasksrError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise DasksrError(f"{subject}: {problem} ({reason[:200] or repr(error)})") from error


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from ``low`` to ``high``."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise DasksrError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DasksrError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
