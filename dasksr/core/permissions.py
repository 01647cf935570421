"""Giving a replacement the permissions of what it replaces."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"


def copy_permissions(old: Path, new: Path, extra: int = 0) -> None:
    """The mode with ``extra`` bits, and as far as the system allows, the owners and access list."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode) | extra
    with suppress(OSError, AttributeError):  # Windows has none of these calls.
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with suppress(OSError, AttributeError):
        os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    if new.stat().st_gid != status.st_gid:  # Another group gets no more than anyone does.
        mode &= ~0o070 | (mode & 0o007) << 3
    with suppress(OSError):  # Some file systems have no modes.
        new.chmod(mode)


def copy_inner_permissions(old: Path, new: Path) -> None:
    """Two stores have different chunks, so one old file and one old folder stand for all."""
    entries = sorted(entry for entry in old.iterdir() if not entry.is_symlink())
    # Zarr's own files come first, and not those that a file manager has left.
    entries.sort(key=lambda entry: not entry.name.startswith(("zarr.json", ".z")))
    file = next(filter(Path.is_file, entries), None)
    folder = next(filter(Path.is_dir, entries), old)
    for at, folders, files in os.walk(new):
        for name in folders:
            copy_permissions(folder, Path(at, name))
        if file:
            for name in files:
                copy_permissions(file, Path(at, name))
