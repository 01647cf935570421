"""Which files a VRT draws on."""

import re
from html import unescape
from pathlib import Path

from dasksr.errors import DasksrError, blaming
from dasksr.location import Location, Url

_REMOTE = r"://|/vsi(?!zip|tar|gzip|subfile|sparse)"


def members(location: Location, seen: set[Path]) -> list[Path]:
    """The files that a VRT draws on. A local one may not lead GDAL onto the network."""
    if isinstance(location, Url):
        return []
    found = []
    with blaming(location, "cannot be read"):
        xml = location.read_text(errors="replace")
    for attributes, text in re.findall(
        r"(?is)<(?:SourceFilename|SourceDataset)([^>]*)>(.*?)</", xml
    ):
        if re.search(_REMOTE, name := unescape(text).strip()):
            raise DasksrError(f"{location}: draws on files on the network, which is not supported")
        is_relative = re.search(r"(?i)relativeToVRT=.1", attributes)
        path = (location.parent / name if is_relative else Path(name)).absolute()
        if path.is_file() and path.resolve() not in seen:
            seen.add(path.resolve())
            with path.open("rb") as file:
                is_nested = b"<VRTDataset" in file.read(1024)
            found += [path, *(members(path, seen) if is_nested else [])]
    return found
