"""A measured PSF, from a ``.npy`` file, a table of numbers or a grey image."""

import math
import re
from pathlib import Path

import numpy as np

from dasksr.errors import DasksrError, blaming
from dasksr.imaging.psf import check_side
from dasksr.io import open_image


def read_kernel(path: Path) -> np.ndarray:
    with blaming(path, "cannot be read as a PSF"):
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        if path.suffix.lower() in (".txt", ".csv", ".tsv"):
            return _parse_table(path.read_text("utf-8-sig"))
    image = open_image(path)
    layout = image.layout
    check_side(max(layout.bounds.shape), str(path))
    with image.open() as read:
        colors = read((0,) * len(layout.frames), layout.bounds)[..., : layout.color_channels]
    is_grey = np.array_equal(colors.min(-1), colors.max(-1), equal_nan=True)
    if math.prod(layout.frames) > 1 or not is_grey:
        raise DasksrError(f"{path}: a PSF must be one grey plane, not shape {layout.shape}")
    return colors[..., 0]


def _parse_table(text: str) -> np.ndarray:
    text = re.sub(r'#.*|\A"?sep=.*', "", text)
    # Inside quotes, or where something else parts the numbers, a comma belongs to its number.
    has_other_gaps = re.search(r"\d([;\t]| +[-+\d])", text)
    cell = r'"[^"]+"|[^\s;"]+' if has_other_gaps else r'"[^"]+"|[^\s;,"]+'
    lines = (re.findall(cell, line.replace('""', "")) for line in text.splitlines())
    rows = [[value.strip('", ') for value in line if value.strip('", ')] for line in lines]
    with_commas = [value for row in rows for value in row if "," in value]
    if with_commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", value) for value in with_commas):
        raise ValueError(f"the comma in {with_commas[0]} may mark thousands or decimals")
    table = [" ".join(row).replace(",", ".") for row in rows if row]
    return np.loadtxt(table, ndmin=2) if table else np.zeros((0, 0))
