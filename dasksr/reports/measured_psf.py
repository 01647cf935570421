"""Measuring a PSF from an image of beads or stars, and drawing it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dasksr.core.destination import PathLike, check_destination, staged
from dasksr.core.errors import InputError, blaming, check_range
from dasksr.core.image import ArrayImage, Image, band_axis
from dasksr.core.location import as_location, local_path
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.imaging.degradation import check_scale
from dasksr.learning import beads
from dasksr.reports.figures import check_figure_path, new_figure, save_figure
from dasksr.stages import meaning
from dasksr.stages.opening import open_source

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class MeasuredPsf:
    """What :func:`measure_psf` found."""

    #: For ``psf=`` at this scale. It is in output pixels, and sums to one.
    kernel: np.ndarray = field(repr=False)
    scale: int
    #: The full width at half maximum down and across, in input pixels.
    fwhm: tuple[float, float]
    #: How many beads or stars it is the mean of.
    sources: int


def measure_psf(
    image: PathLike | ArrayLike,
    out: PathLike | None = None,
    scale: int = 2,
    *,
    band: int = 1,
    plot: PathLike | None = None,
    overwrite: bool = False,
) -> MeasuredPsf:
    """Measure the PSF of an instrument from its image of sparse beads or stars.

    Parameters
    ----------
    image
        A path, a URL or an array. Of a stack, the plane with the most contrast is taken.
    out
        A .npy file to save the kernel in.
    scale
        The scale at which the kernel will be used, from 2 to 8.
    band
        The band or channel to measure, counted from 1.
    plot
        A .png, .pdf or .svg file to draw it in.
    overwrite
        Replace ``out`` and ``plot``.

    Returns
    -------
    MeasuredPsf
        Its ``kernel``, its ``fwhm`` down and across in input pixels, and the number of ``sources``.

    Examples
    --------
    >>> measured = dasksr.measure_psf("beads.tif", "psf.npy")
    >>> round(measured.fwhm[0], 1)
    2.4
    """
    check_scale(scale)
    if isinstance(image, str | os.PathLike):
        source = open_source(as_location(image), Options(), judges=False)
    else:
        source = ArrayImage(np.asarray(image))
    if out is not None:
        if local_path(out).suffix.lower() != ".npy":
            raise InputError(f"{out}: the name must end in .npy")
        check_destination(local_path(out), overwrite, source.files)
    if plot is not None:
        check_figure_path(local_path(plot), overwrite, source.files)
    sources = beads.point_sources(source.name, _peaks(source, band))
    kernel, (down, across) = beads.combined(sources, scale)
    measured = MeasuredPsf(kernel, scale, (float(down), float(across)), len(sources))
    if out is not None:
        with (
            staged(local_path(out), overwrite) as draft,
            blaming(local_path(out), "cannot be written"),
            draft.open("wb") as file,
        ):
            np.save(file, kernel)
    if plot is not None:
        save_figure(_drawn(measured), local_path(plot), overwrite)
    return measured


def _peaks(image: Image, band: int) -> Iterator[np.ndarray]:
    layout = image.layout
    axis = band_axis(layout, image.metadata.axes)
    check_range("band", band, 1, layout.color_channels if axis is None else layout.frames[axis])
    channel = band - 1 if axis is None else 0
    frames = [i for i in np.ndindex(layout.frames) if axis is None or i[axis] == band - 1]
    with image.open() as read:

        def plane(index: tuple[int, ...], window: Window) -> np.ndarray:
            pixels = read(index, window)
            values = np.ma.getdata(pixels)[..., channel]
            is_unknown = layout.gaps(pixels)[..., channel] | (values >= layout.limits[1])
            return np.where(is_unknown, np.nan, values.astype(float))

        y, x = (length // 2 for length in layout.bounds.shape)
        middle = Window(y, x, y, x).grown(256, layout.bounds)
        focus = max(frames, key=lambda i: np.ma.masked_invalid(plane(i, middle)).std() or 0)
        for index, window in sorted(meaning.sample(layout, dict(enumerate(focus)))):
            around = window.grown(beads.REACH, layout.bounds)
            yield from beads.peaks_in(plane(index, around), window.within(around).slices)


def _drawn(measured: MeasuredPsf) -> Figure:
    figure, kernel = new_figure(9, 4), measured.kernel / measured.kernel.max()
    picture, profiles = figure.subplots(1, 2)
    reach = len(kernel) / measured.scale / 2
    steps = (np.arange(len(kernel)) + 0.5) / measured.scale - reach
    shown = picture.imshow(kernel, cmap="magma", extent=(-reach, reach, reach, -reach))
    figure.colorbar(shown, label="Share of the peak")
    picture.set(xlabel="Input pixels", ylabel="Input pixels")
    lines = kernel[:, len(kernel) // 2], kernel[len(kernel) // 2]
    for name, line, width in zip(("Down", "Across"), lines, measured.fwhm, strict=True):
        profiles.plot(steps, line, marker=".", label=f"{name}: FWHM {width:.2f}")
    profiles.set(xlabel="Input pixels")
    profiles.legend(loc="upper right", fontsize=8)
    figure.suptitle(f"PSF at x{measured.scale}. Point sources: {measured.sources}")
    return figure
