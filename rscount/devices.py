"""Where torch runs, and in what precision."""

import re

import torch

from rscount.errors import SettingError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise SettingError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"torch finds no {name} device here. Install a CUDA build of torch, or pass --device "
            "cpu."
        )
    return device


def choose_half(precision: str, device: torch.device) -> torch.dtype | None:
    """The type for mixed-precision training; None where the hardware would only emulate it."""
    if precision != "auto":
        return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None
