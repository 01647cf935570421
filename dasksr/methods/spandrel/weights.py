"""Reading a file of PyTorch weights, without running anything that it holds.

spandrel's own reader is not used, since it takes a ``.pt`` file for TorchScript.
"""

import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from spandrel import canonicalize_state_dict

from dasksr.core.errors import InputError, blaming
from dasksr.methods.base import check_size
from dasksr.methods.spandrel import legacy

_ADVICE = "save only its state_dict(), if you trust it"


def read_weights(path: Path) -> bytes:
    """In the safetensors format, so that equal weights have one hash whatever held them."""
    with blaming(path, "is damaged or holds no PyTorch weights"):
        check_size(path, path.stat().st_size)
        is_pickle = path.suffix.lower() != ".safetensors"
        content = _unpickled(path) if is_pickle else safetensors.torch.load_file(path)
        named = canonicalize_state_dict(content) if isinstance(content, dict) else {}
        weights = {name: value for name, value in named.items() if torch.is_tensor(value)}
        if not weights:
            raise ValueError("it has no tensors by name")
        check_size(path, sum(value.nbytes for value in weights.values()))
        # The format takes no tensors that share memory.
        return safetensors.torch.save(
            {k: v.detach().contiguous().clone() for k, v in weights.items()}
        )


def _unpickled(path: Path) -> Any:
    """PyTorch's refusals are long, and advise switching the protection off."""
    try:
        if not zipfile.is_zipfile(path):
            return legacy.load(path)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if "TorchScript" in str(error):
            problem = f"is TorchScript, which is code and is not run; {_ADVICE}"
        elif asked := re.search(r"GLOBAL ([\w.]{1,80})", str(error), re.ASCII):
            problem = f"is an unsafe pickle, which would run {asked[1]}; {_ADVICE}"
        elif isinstance(error, pickle.UnpicklingError) or "weights_only" in str(error):
            problem = "is damaged, or is no pickle of plain weights as torch.save writes by default"
        else:
            raise
    raise InputError(f"{path}: {problem}")
