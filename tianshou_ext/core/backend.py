"""Whether a policy's functions of tensors are replayed from recordings, or run in torch."""

from typing import Any, ClassVar, get_args

from torch import Tensor, nn

from tianshou_ext.errors import require
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.tape import Backend, Tape

__all__ = ["Backend", "Taped", "floats"]

WIDE = 256  # from here on, products are most of an update, and they are as a rule between hidden layers


def floats(measures: dict[str, Tensor]) -> dict[str, Any]:
    return {name: measure.item() for name, measure in measures.items()}


class Taped(nn.Module):
    """The part of a policy that holds a `tape` for its updates, and an `acting_tape`.

    `backend` is that of a `Tape`, but "kernel" insists only on the updates. It belongs to the machine, like
    the device, and is not saved.
    """

    updates_on_tape: ClassVar[bool] = False  # True if `learn` calls `tape`

    n_updates: Tensor
    observations: ObservationPreprocessor

    def __init__(self, backend: Backend = "auto", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.tape, self.acting_tape = Tape(bfloat16_from=WIDE), Tape()
        self.backend = backend

    @property
    def backend(self) -> Backend:
        return self.tape.backend

    @backend.setter
    def backend(self, name: Backend) -> None:
        """Policies inside this one, such as its skills, follow."""
        require(name in get_args(Backend), f"backend must be auto, kernel, torch or cuda-graph, not {name!r}")
        for policy in self.modules():
            if isinstance(policy, Taped):
                policy.tape.backend, policy.acting_tape.backend = name, "auto" if name == "kernel" else name

    def backend_in_use(self, buffer: Any = None, batch_size: int | None = None) -> tuple[str, str]:
        """The back end of the updates, and a sentence that says why. It holds for any buffer and batch size.

        Only an update shows whether a user's own code can be recorded. Before the first, it is taken to be.
        """
        as_graph = self.backend == "cuda-graph"
        require(self.n_updates.is_cuda or not as_graph, "backend cuda-graph needs a CUDA device")
        if obstacle := self._obstacle():
            require(self.backend != "kernel", f"backend cannot be kernel, because {obstacle}")
            return "torch", f"Updates run in torch, because {obstacle}."
        if as_graph:
            return "cuda-graph", "Updates are replayed as CUDA graphs."
        return "kernel", "Updates run in the kernel, which replays a recording of the torch code."

    def update_many(self, buffer: Any, batch_size: int | None, count: int) -> Any:
        stats = super().update_many(buffer, batch_size, count)  # type: ignore[misc]
        if self.tape.obstacle is None and self.backend != "torch":
            self.tape.obstacle = self._obstacle() or "the policy's learn does not call its tape"
        if self.backend == "kernel":
            self.backend_in_use()  # which raises
        return stats

    def _obstacle(self) -> str:
        if self.backend == "torch":
            return "backend is torch"
        if self.n_updates.device.type != "cpu" and self.backend != "cuda-graph":
            return "the device is not the CPU"
        if self.tape.obstacle is not None:
            return self.tape.obstacle
        if not self.updates_on_tape:
            return f"{type(self).__name__} has no kernel for them"
        return "the observations have images" if self.observations.images and self.n_updates.is_cpu else ""
