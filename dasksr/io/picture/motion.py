"""The video that Android phones put after a photograph."""

import re

_FLAG = rb"""Camera:(MotionPhoto|MicroVideo)(=["']|>)1"""


def unread_video(xmp: bytes) -> tuple[str, ...]:
    """For `Metadata.unread`."""
    return ("the motion photo's video",) if re.search(_FLAG, xmp) else ()
