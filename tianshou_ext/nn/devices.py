"""The `device` option."""

import torch

from tianshou_ext.errors import InputError


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"the device {str(device)!r} cannot be used: {reason}") from None
