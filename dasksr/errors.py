"""The one exception that users are meant to see, and the checks that raise it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral


class DasksrError(ValueError):
    """Bad input, with a message that names the cause."""


class LimitError(ValueError):
    """A file is past a stated limit, and not damaged. :func:`blaming` adds its name."""


def in_words(error: BaseException) -> str:
    """One line for any exception. Only those of other libraries need their type."""
    if isinstance(error, DasksrError):
        return str(error)
    return f"{str(error)[:200] or 'failed'} ({type(error).__name__})"


@contextmanager
def blaming(subject: object, problem: str) -> Iterator[None]:
    """Report whatever a library raises as ``subject: problem (its reason)``.

    Decoders raise nearly every kind of exception on a damaged file, so none is singled out.
    """
    try:
        yield
    except DasksrError:
        raise
    except LimitError as error:
        raise DasksrError(f"{subject}: {error}") from None
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise DasksrError(f"{subject}: {problem} ({(reason or repr(error))[:200]})") from error


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from ``low`` to ``high``."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise DasksrError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DasksrError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
