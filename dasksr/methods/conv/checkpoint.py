"""The state of an unfinished training, as one ``.npz`` file of plain arrays."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dasksr.core.errors import InputError, blaming
from dasksr.methods.training import Arrays

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    #: Of the images, the PSF, the seed and the network that training started from.
    fingerprint: str

    def read(self, shapes: dict[str, tuple[int, ...]]) -> Arrays | None:
        """``shapes`` are those of the arrays that the training needs."""
        if not self.path.exists():
            return None
        with blaming(self.path, "is not a training checkpoint"), np.load(self.path) as file:
            state = dict(file)
            version, fingerprint = int(state.pop("format")), str(state.pop("fingerprint"))
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path}: is from a newer dasksr; upgrade it")
        fits = all(name in state and state[name].shape == shapes[name] for name in shapes)
        if version == 1 and fits:  # Its fingerprint covers built-in weights that have changed.
            message = "%s: is from dasksr 0.3; resuming it, unable to check its images and settings"
            logging.getLogger("dasksr").warning(message, self.path)
        elif fingerprint != self.fingerprint or not fits:
            raise InputError(
                f"{self.path}: is the checkpoint of a training with other images or settings; "
                "delete it to start again"
            )
        return state

    def write(self, state: Arrays) -> None:
        draft = self.path.with_name(f".{self.path.name}.partial")
        with blaming(self.path, "cannot be written"):
            with draft.open("wb") as file:
                header = {"format": FORMAT_VERSION, "fingerprint": self.fingerprint}
                np.savez(file, **header, **state)  # type: ignore[arg-type]
            draft.replace(self.path)
