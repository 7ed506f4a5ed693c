"""The device, dtype and batch size that suit this machine."""

from dataclasses import dataclass

import torch

from safety_asserts.config import ModelEntry


@dataclass(frozen=True)
class Placement:
    device: str
    """A torch device, or `auto` to spread the layers over every visible GPU."""
    dtype: str
    batch_size: int


def place(entry: ModelEntry) -> Placement:
    device = entry.device or ("auto" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    on_gpu = torch.cuda.is_available() and device.startswith(("auto", "cuda"))
    if on_gpu:
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    elif device == "mps":
        dtype = "float16"
    else:
        dtype = "bfloat16" if _cpu_has_bfloat16() else "float32"
    return Placement(device, entry.dtype or dtype, entry.batch_size or (16 if on_gpu else 8))


def _cpu_has_bfloat16() -> bool:
    """Where it is only emulated, it is slower than float32."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
