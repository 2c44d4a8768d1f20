"""The `device` option."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from tianshou_ext.errors import InputError


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"the device {str(device)!r} cannot be used: {reason}") from None


@contextmanager
def allocation_errors() -> Iterator[None]:
    """A block in which torch's lack of memory is Python's `MemoryError`."""
    try:
        yield
    except RuntimeError as error:
        if "can't allocate memory" not in str(error) and "out of memory" not in str(error):
            raise
        raise MemoryError(str(error).rpartition("memory: ")[2].partition(". ")[0]) from error


def set_threads(count: int) -> None:
    """For torch and for BLAS."""
    threadpool_limits(count, "blas")
    torch.set_num_threads(count)
