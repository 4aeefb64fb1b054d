"""Where networks run, and in what precision."""

import torch

from xdyad.errors import InputError


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """The named device; by default a CUDA GPU if there is one, else the CPU."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"device={device!r} is not available here; pass device='cpu'.") from error


def trains_faster_in_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 units; emulating them is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
