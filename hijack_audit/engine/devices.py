"""What the machine offers: devices, fast dtypes and free memory."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from hijack_audit.errors import InputError


def best_device(asked: str | torch.device | None = None) -> torch.device:
    if asked is None:
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(0, device=asked).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {str(asked)!r} is not available here. Try {best_device()}.") from error


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 has its own instructions here. Emulated, its matmuls take five times as long as fp32's."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return has_onednn() and torch.cpu._is_avx512_bf16_supported()
    return True


def free_memory(device: torch.device) -> int:
    """Bytes that this process could still take on `device`."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit; the file is absent or says "max" without one
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return max(free, 0)


def keep_freed_pages(keep: bool) -> None:
    """Whether glibc holds on to large freed blocks, or returns them to the kernel, which must zero them for reuse."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28 if keep else 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25 if keep else 2**20)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
