"""Upscale very large images by learning from examples."""

import lazy_loader

# The names are listed in __init__.pyi, and imported on first use: `dasksr --help` needs no numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
