"""Choosing between a policy's torch code and its kernels."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, get_args

import numba
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import nn

from tianshou_ext.errors import InputError, require
from tianshou_ext.kernels.views import Unsupported, Views, needs
from tianshou_ext.nn.optim import require_finite_loss

K = TypeVar("K")
Backend = Literal["auto", "kernel", "torch"]


class UpdateKernel(Protocol):
    """Made from a policy, `Views`, a buffer and a batch size, or else raises `Unsupported`."""

    def __call__(self, buffer: ReplayBuffer, count: int) -> tuple[int, dict[str, float]]:
        """Make from 1 to `count` updates. Return how many, and the means of their statistics."""


class ActingKernel(Protocol):
    """Made from a policy and `Views`, or else raises `Unsupported`."""

    def __call__(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, Batch | None]:
        """The policy's `select_action`, with the actions as an array."""


class KernelCache(Generic[K]):
    """Holds a policy's kernel, or the `reason` why it has none, until the policy changes."""

    def __init__(self) -> None:
        self.kernel: K | None = None
        self.reason = ""
        self._key: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is empty, as the copy of the policy has other memory."""
        return KernelCache, ()

    def get(self, policy: Any, make: Callable[[Any, Views], K], *key: Any) -> K | None:
        """`make(policy, views)`, or None. `key` is whatever else it depends on."""
        key = (id(policy), policy._backend, key)
        if key != self._key or not self._views.are_current():
            self._key = ()  # in case it is interrupted
            self._make(policy, make)
            self._key = key
        return self.kernel

    def _make(self, policy: Any, make: Callable[[Any, Views], K]) -> None:
        views = self._views = Views()
        views.watch(policy)
        optimizers = [name for name, x in vars(policy).items() if isinstance(x, torch.optim.Optimizer)]
        views.changes.watch_entries(vars(policy), ["config", *optimizers])
        try:
            with torch.inference_mode(False):  # or the weights that move could not be trained by torch
                needs(policy.backend != "torch", "backend is torch")
                views.array(policy.n_updates)
                needs(not numba.config.DISABLE_JIT, "NUMBA_DISABLE_JIT is set")
                _need_our_methods(policy)
                self.kernel, self.reason = make(policy, views), ""
        except Unsupported as reason:
            self.kernel, self.reason = None, str(reason)
        views.changes.start()
        views.are_current()


def _need_our_methods(policy: Any) -> None:
    """A kernel would pass over whatever a subclass or an instance does in place of our own code."""
    ours = next(kind for kind in type(policy).__mro__ if kind.__module__.startswith("tianshou_ext."))
    for owner in (policy, *type(policy).__mro__[: type(policy).__mro__.index(ours)]):
        for name in vars(owner):
            method = getattr(ours, name, None)
            replaces = (callable(method) or isinstance(method, property)) and not name.startswith("__")
            needs(not replaces, f"{type(policy).__name__} has a {name} of its own")
    for name in ("process_fn", "learn", "select_action"):
        module = str(getattr(getattr(ours, name), "__module__", ""))
        needs(module.startswith(("tianshou_ext.", "tianshou.")), f"{ours.__name__}.{name} was replaced")


class KernelSwitch(nn.Module):
    """The part of a policy that hands its updates and its acting to kernels, where those apply.

    `backend` is "auto", "torch", or "kernel", which raises where "auto" would use torch. It belongs to the
    machine, like the device, and is not saved. `learn` and `select_action` always run in torch.
    """

    update_kernel: ClassVar[Callable[..., UpdateKernel] | None] = None
    acting_kernel: ClassVar[Callable[..., ActingKernel] | None] = None
    stats_class: ClassVar[type[Any]]  # of what `update_kernel` reports

    is_within_training_step: bool
    lr_scheduler: Any
    _backend: Backend

    def __init__(self, backend: Backend = "auto", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.backend = backend
        self._updates, self._acting_kernel = KernelCache[UpdateKernel](), KernelCache[ActingKernel]()

    @property
    def backend(self) -> Backend:
        return self._backend

    @backend.setter
    def backend(self, name: Backend) -> None:
        """Policies inside this one, such as its skills, follow."""
        require(name in get_args(Backend), f"backend must be auto, kernel or torch, not {name!r}")
        for policy in self.modules():
            if isinstance(policy, KernelSwitch):
                policy._backend = name

    def backend_in_use(self, buffer: ReplayBuffer, batch_size: int | None) -> tuple[str, str]:
        """ "kernel" or "torch" for updates on `buffer`, and a sentence that says why."""
        if self._current_update_kernel(buffer, batch_size):
            return "kernel", "Updates run in the kernel, which covers these networks and options."
        return "torch", f"Updates run in torch, because {self._updates.reason}."

    def current_acting_kernel(self) -> ActingKernel | None:
        make = type(self).acting_kernel
        return self._acting_kernel.get(self, make) if make else None

    def _current_update_kernel(self, buffer: ReplayBuffer, batch_size: int | None) -> UpdateKernel | None:
        def make(policy: Any, views: Views) -> UpdateKernel:
            needs(batch_size and batch_size > 0, "the batch is the whole buffer")
            return policy.update_kernel(policy, views, buffer, batch_size)

        if self.update_kernel is None:
            kernel, self._updates.reason = None, f"{type(self).__name__} has no kernel for them"
        else:
            kernel = self._updates.get(self, make, type(buffer), buffer.stack_num, batch_size)
        if kernel is None and self.backend == "kernel" and not self.plans_in_kernel():
            raise InputError(f"backend cannot be kernel, because {self._updates.reason}")
        return kernel

    def plans_in_kernel(self) -> bool:
        """For a policy whose only kernel is its planner's."""
        return False

    def kernel_updates(self, buffer: ReplayBuffer | None, batch_size: int | None, count: int) -> Any:
        """Make `count` updates and return their mean statistics, or return None if that is left to torch."""
        if buffer is None or not count or not self.is_within_training_step:
            return None
        began, totals, counts = time.time(), Counter[str](), Counter[str]()
        while count:
            if (kernel := self._current_update_kernel(buffer, batch_size)) is None:
                return None
            made, means = kernel(buffer, 1 if self.lr_scheduler else count)
            require_finite_loss(sum(means.values()))
            if self.lr_scheduler:
                self.lr_scheduler.step()
            for name, mean in means.items():
                totals[name] += made * mean  # type: ignore[assignment]
                counts[name] += made
            count -= made
        means = {name: total / counts[name] for name, total in totals.items()}
        return self.stats_class(**means, train_time=time.time() - began)


def mean_stats(names: tuple[str, ...], stats: np.ndarray) -> dict[str, float]:
    """The means of `stats` [updates, names]."""
    return {name: sum(column) / len(stats) for name, column in zip(names, stats.T.tolist(), strict=True)}
