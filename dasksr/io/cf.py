"""What an array's attributes say of its values, by the CF conventions. xarray and Zarr share it."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def nodata(attributes: Mapping[Any, Any]) -> float | None:
    marks = (attributes.get(name) for name in ("_FillValue", "missing_value", "nodata"))
    return next((float(np.ravel(mark)[0]) for mark in marks if mark is not None), None)


def holds_classes(attributes: Mapping[Any, Any]) -> bool:
    return "flag_values" in attributes or "flag_masks" in attributes
