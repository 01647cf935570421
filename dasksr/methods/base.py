"""What every method provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.window import Window
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.precision import enlarge_any_range
from dasksr.imaging.resampling import as_plane, working_type
from dasksr.methods.devices.device import CPU, Device
from dasksr.methods.training import Arrays, Trained, Training

#: A title, and patches as (count, rows, columns, 1 or 3 channels).
Panel = tuple[str, np.ndarray]
MOST_SHOWN = 144
#: Of any model. An ONNX file can hold no more.
_MOST_BYTES = 2 * 1024**3


@dataclass(frozen=True)
class Settings:
    """A method's settings. They are stored with a model, so each has a JSON type."""

    #: The settings that may be changed after training.
    RUN_TIME: ClassVar[tuple[str, ...]] = ()
    #: Those that come from the model that training starts from, unless they are given.
    INHERITED: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]


class Upscaler(ABC):
    """A method's arrays, made ready to run."""

    #: An output pixel depends on no input pixel further away than this.
    halo: int
    #: Results are the same only in windows that start at multiples of this.
    period = 1
    #: Whether it enlarges red, green and blue together, as a stack of three planes.
    takes_rgb = False
    #: Whether its result scales and shifts with its input.
    takes_any_range = True
    #: Whether it also takes float64, and then loses no detail to a large offset.
    keeps_float64 = False
    #: Whether its working memory follows a window's width, and not its area.
    is_lean = False

    @abstractmethod
    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """Enlarge the ``wanted`` part of a float32 plane, which is mirrored at its edges."""

    def enlarge(
        self, plane: np.ndarray, wanted: Window | None = None, unit: float = 1
    ) -> np.ndarray:
        """Call it on a plane of any dtype and range."""
        wanted = wanted or Window.covering(plane.shape[-2:])
        plane = as_plane(plane, working_type(plane.dtype))
        if self.takes_any_range:
            return enlarge_any_range(self, plane, wanted, self.halo, self.keeps_float64)
        enlarged = self(as_plane(plane / np.float32(unit)), wanted) * np.float32(unit)
        return enlarged.astype(plane.dtype, copy=False)

    def unit(self, dtype: np.dtype) -> float:
        """What to divide pixels by. A method without biases works in any units."""
        return 1.0


class Method(ABC):
    """A method, set up for one degradation and one choice of settings."""

    Settings: ClassVar[type[Settings]] = Settings
    #: For a model whose training did not measure a count of its own.
    ibp_iterations: ClassVar[int] = 0
    #: Whether training takes a model to start from, and a checkpoint.
    resumes: ClassVar[bool] = False
    trains_on_cluster: ClassVar[bool] = True
    #: Whether training takes real pairs, in place of sharp images and a PSF.
    learns_from_pairs: ClassVar[bool] = False
    #: Whether it has :meth:`upscaler_on`.
    runs_on_gpu: ClassVar[bool] = False
    #: How ``dasksr train`` sums up a model's training record.
    summary: ClassVar[str] = "from {images:,} image(s)"

    def __init__(self, degradation: Degradation, settings: Any) -> None:
        self.degradation = degradation
        self.settings = settings

    @abstractmethod
    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        """It must refuse arrays that do not fit together, since kernels do not check bounds."""

    def upscaler_on(self, device: Device, stored: dict[str, Arrays]) -> Upscaler:
        """As :meth:`upscaler`, for a GPU that this process need not have."""
        raise NotImplementedError

    @classmethod
    def check_gpu(cls) -> None:
        """Refuse if this process lacks what the method needs to use its GPU, beyond PyTorch."""

    def train(self, training: Training) -> Trained:
        """Learn the arrays that :meth:`upscaler` takes. It may replace ``self.settings``."""
        raise NotImplementedError

    @classmethod
    def settings_for_noise(cls, given: dict[str, Any], is_known: bool) -> dict[str, Any]:
        """Other defaults beside the ``given`` settings, for a sensor that is or may be noisy."""
        return {}

    @classmethod
    def default_start(cls, given: dict[str, Any]) -> str | None:
        """The model that training with these settings starts from, if the user names none."""
        return None

    def panels(self, stored: dict[str, Arrays]) -> Iterable[Panel]:
        """What `dasksr.plot_model` draws."""
        return ()

    @classmethod
    def objection(
        cls, settings: Any, stored: dict[str, Arrays], training: dict[str, Any]
    ) -> str | None:
        """Why a trained model cannot run with these settings, if it cannot."""
        return None


def as_squares(rows: np.ndarray) -> np.ndarray:
    """Flattened square patches, as a `Panel` holds them."""
    side = math.isqrt(rows.shape[1])
    return rows.reshape(-1, side, side, 1)


class GpuMethod(Method):
    """One whose :meth:`upscaler_on` serves the CPU too."""

    runs_on_gpu = True

    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        return self.upscaler_on(CPU, stored)


def check_size(name: object, size: int) -> None:
    if size >= _MOST_BYTES:
        raise InputError(f"{name}: the model is larger than the limit of 2 GiB")
