"""The exceptions that users are meant to see, and the checks that raise them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral


class DasksrError(ValueError):
    """Any failure that dasksr foresees. Its message is one line, which names the cause."""


class InputError(DasksrError):
    """A file, an array or an option that cannot be used. Trying again will not help."""


class MissingFileError(InputError, FileNotFoundError):
    """A file, store, folder or model that is not there."""


class StorageError(DasksrError):
    """A disk or a server that failed or refused, or a lack of room."""


class ClusterError(DasksrError):
    """A scheduler or workers that failed, or that cannot do the job."""


class LimitError(ValueError):
    """A file is past a stated limit, and not damaged. :func:`blaming` adds its name."""


def in_words(error: BaseException) -> str:
    """One line for any exception. Only those of other libraries need their type."""
    if isinstance(error, DasksrError):
        return str(error)
    return f"{str(error)[:200] or 'failed'} ({type(error).__name__})"


@contextmanager
def blaming(subject: object, problem: str, kind: type[DasksrError] | None = None) -> Iterator[None]:
    """Report whatever a library raises as ``subject: problem (its reason)``.

    Decoders raise nearly every kind of exception on a damaged file, so none is singled out.
    """
    try:
        yield
    except DasksrError:
        raise
    except LimitError as error:
        raise InputError(f"{subject}: {error}") from None
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        message = f"{subject}: {problem} ({(reason or repr(error))[:200]})"
        raise (kind or kind_of(error))(message) from error


def kind_of(error: BaseException) -> type[DasksrError]:
    """The class that stands for any exception, when it is raised again in other words."""
    for kind in (MissingFileError, InputError, StorageError, ClusterError):
        if isinstance(error, kind):
            return kind
    if isinstance(error, FileNotFoundError):
        return MissingFileError
    is_storage = isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None)
    return StorageError if is_storage else InputError


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from ``low`` to ``high``."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
