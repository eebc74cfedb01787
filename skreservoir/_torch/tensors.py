"""Between NumPy, in which weights and data are kept, and tensors on a device."""

import numpy as np
import torch
from torch import Tensor, nn

from skreservoir._torch import fork_safe

Arrays = dict[str, np.ndarray]

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    """The device called `name`, or an error if this machine has none such."""
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:<number>", not {name!r}.')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r}, but torch finds {torch.cuda.device_count()} CUDA devices. "
            'Use device="cpu", or install a CUDA build of torch on a machine with a GPU.'
        )
    return device


def to_tensor(
    array: np.ndarray, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """A copy, since arrays may be read-only and torch takes no negative strides."""
    return torch.from_numpy(np.array(array, order="C")).to(device, dtype)


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def state_arrays(module: nn.Module) -> Arrays:
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


@fork_safe()
def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({name: torch.from_numpy(np.array(a)) for name, a in arrays.items()})


def full_precision(device: torch.device) -> torch.autocast:
    """Shuts out a caller's autocast, whose half precision is too coarse for a solver."""
    return torch.autocast(device.type, enabled=False)
