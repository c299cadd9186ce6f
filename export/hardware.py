"""Where and in what precision torch should work."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def best_device() -> torch.device:
    """An NVIDIA GPU, else Apple's, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 is four times as fast as fp32 where the hardware has it, and far slower where it is emulated."""
    if device.type == "mps":  # only some of Apple's chips have it, and torch does not say which
        return torch.float32
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def teacher_dtype(device: torch.device) -> torch.dtype:
    """Labelling needs no gradients, so a CPU without bf16 can use int8."""
    dtype = fast_dtype(device)
    return torch.int8 if device.type == "cpu" and dtype == torch.float32 else dtype


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)


def keep_freed_memory() -> None:
    """glibc hands each large buffer back to the kernel, and torch then spends its time on page faults."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2_000_000_000)
