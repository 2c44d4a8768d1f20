"""`torch.compile` for a whole update: its losses, gradients and optimiser steps as one graph."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch

from tianshou_ext.errors import InputError, require


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The optimisers that `function` steps must be Adams that have made a step already."""
    dynamo = import_module("torch._dynamo")
    require(
        hasattr(dynamo.config, "trace_autograd_ops"), f"compile needs a newer torch than {torch.__version__}"
    )
    graph = dynamo.config.patch(trace_autograd_ops=True)(torch.compile(function))

    def call(*arguments: Any) -> Any:
        try:
            return graph(*arguments)
        except dynamo.exc.TorchDynamoException as error:
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"compile needs a C++ compiler, and failed: {reason}") from error

    return call
