"""Where torch runs, and in what precision."""

import logging
import re
import warnings

import torch

from rscount.errors import SettingError

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if _has_kernels_for(torch.device("cuda")):
            return torch.device("cuda")
        log.warning("This build of torch cannot run on this GPU, so the CPU is used.")
        return torch.device("cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise SettingError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"torch finds no {name} device here. Install a CUDA build of torch, or pass --device "
            "cpu."
        )
    if device.type == "cuda" and not _has_kernels_for(device):
        raise SettingError(
            "This build of torch cannot run on this GPU. Install one that supports it, from "
            "pytorch.org, or pass --device cpu."
        )
    return device


def _has_kernels_for(device: torch.device) -> bool:
    """`sm_86` runs on compute capability 8.6 to 8.9, and `compute_86` on 8.6 and all later."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # A build for AMD names its GPUs otherwise.
        return True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own long note on an unsupported GPU.
        own = torch.cuda.get_device_capability(device)
    return any(
        own >= (int(major), int(minor)) and (kind == "compute" or own[0] == int(major))
        for kind, major, minor in built
    )


def choose_half(precision: str, device: torch.device) -> torch.dtype | None:
    """The type for mixed-precision training; None where the hardware would only emulate it."""
    if precision != "auto":
        return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None
