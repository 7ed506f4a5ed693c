"""Chooses the devices, dtype and batch size that suit this machine."""

from dataclasses import dataclass

import torch

from safety_asserts.core.model_entry import ModelEntry

SPREAD = "auto"
"""The device that spreads a model's layers over every visible GPU."""

_BATCHES_IN_A_WINDOW_ON_GPU = 4


@dataclass(frozen=True)
class Placement:
    devices: tuple[str, ...]
    """One for each copy of the model."""
    dtype: str
    batch_size: int
    window: int
    """How many samples are handed over, and stored, together. Long replies of several batches can then share one."""

    @property
    def device(self) -> str:
        return self.devices[0]


def place(entry: ModelEntry) -> Placement:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    named = [name.strip() for name in entry.device.split(",")] if entry.device else None
    devices = named or gpus or ["mps" if torch.mps.is_available() else "cpu"]
    on_gpu = bool(gpus) and devices[0].startswith((SPREAD, "cuda"))
    if on_gpu:
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    elif devices[0] == "mps":
        dtype = "float16"
    else:
        dtype = "bfloat16" if _cpu_has_bfloat16() else "float32"
    return placed(entry, tuple(devices), dtype, on_gpu=on_gpu)


def placed(entry: ModelEntry, devices: tuple[str, ...], dtype: str, *, on_gpu: bool) -> Placement:
    # On a GPU a step costs much the same for one reply as for sixteen. On a CPU a window would only delay progress.
    batch_size = entry.batch_size or 16
    return Placement(
        devices, entry.dtype or dtype, batch_size, batch_size * (_BATCHES_IN_A_WINDOW_ON_GPU if on_gpu else 1)
    )


def _cpu_has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 itself. Emulated, it is slower than float32."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
