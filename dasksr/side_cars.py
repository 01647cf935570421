"""The files that other programs keep beside an image."""

import os
from pathlib import Path


def side_cars(path: Path) -> list[Path]:
    """The files beside an image that georeference it or mask it."""
    stem, suffix = os.path.splitext(whole := os.path.abspath(path))  # noqa: PTH100, PTH122
    endings = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".tab", ".rpb", "_rpc.txt"]
    names = [stem + case(ending) for ending in endings for case in (str.lower, str.upper)]
    names += [f"{stem}_RPC.txt", f"{whole}.aux.xml", f"{whole}.msk"]
    return [Path(name) for name in dict.fromkeys(names) if name != whole and os.path.lexists(name)]
