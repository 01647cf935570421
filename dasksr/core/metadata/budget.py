"""The limit on a file's metadata. Compressed or overlapping fields can far outgrow their file."""

from dasksr.core.errors import LimitError

MAX_METADATA = 64 * 1024**2
#: About what a field takes in memory, beside its own bytes.
_FIELD_BYTES = 64


class Budget:
    """Counts fields before they are read."""

    def __init__(self, extra: int = 0) -> None:
        self.left = MAX_METADATA + extra

    def spend(self, size: int, fields: int = 1) -> None:
        self.left -= size + fields * _FIELD_BYTES
        if self.left < 0:
            raise LimitError(f"its metadata is over the limit of {MAX_METADATA // 1024**2} MiB")
