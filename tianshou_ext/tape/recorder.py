"""Listening to torch while a function runs."""

import math
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tianshou_ext.tape.codegen import STORED
from tianshou_ext.tape.formulas import Block, Unrecordable, View
from tianshou_ext.tape.rules import FORMULAS, STEPS
from tianshou_ext.tape.steps import Call, Step, assignment, leaves, mapped
from tianshou_ext.tape.watch import Watch, replaced

LEAVES_TORCH = "the code takes a value out of torch, as `item`, `numpy` and `if tensor` do"
NOTHING_TO_DO = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
# These give the same numbers in place, without a copy.
DRAWS = {
    "randn": Tensor.normal_,
    "randn_like": Tensor.normal_,
    "rand": Tensor.uniform_,
    "rand_like": Tensor.uniform_,
}

ONE_AT_A_TIME = threading.RLock()  # a recording replaces methods of torch's classes, and shares a compiler
_active: dict[int, "Recorder"] = {}  # by thread


def is_recording() -> bool:
    return threading.get_ident() in _active


def changing(entries: dict[str, Any], key: str) -> Any:
    """The number `entries[key]`, such as a learning rate. A replay reads it anew, as a tensor."""
    if (recorder := _active.get(threading.get_ident())) is None or isinstance(entries[key], Tensor):
        return entries[key]
    with _disable_current_modes():
        recorder.changing.append((entries, key))
        return recorder.add_input(torch.tensor(float(entries[key]), device=recorder.device))


def require_finite_loss(loss: Tensor) -> None:
    """A replay stops here too."""
    if (recorder := _active.get(threading.get_ident())) is None:
        return _require_finite(loss)
    with _disable_current_modes():
        if not recorder.obstacle:
            recorder.steps.append(Call(_require_finite, (recorder.view(loss),), {}, takes_arrays=True))
        return _require_finite(loss)


def _require_finite(loss: Tensor | np.ndarray) -> None:
    if not math.isfinite(value := loss.item()):
        raise FloatingPointError(f"a loss became {value}: check the rewards and observations for NaN")


class Recorder(TorchDispatchMode):
    """Turns each of torch's operations into steps, while torch carries it out.

    Attributes:
        obstacle: why the steps cannot be replayed, if there is a reason. The function still runs to its end.
        before: for each tensor that the function found, a view of all its memory and a copy of that.
    """

    def __init__(self, graph_device: torch.device | None = None) -> None:
        """With a `graph_device`, the tensors must be there, and every operation is left to torch."""
        super().__init__()
        self.device, self._has_loops = graph_device or torch.device("cpu"), graph_device is None
        self.obstacle, self.watch = "", Watch()
        self.steps: list[Step] = []
        self.inputs: list[View] = []
        self.changing: list[tuple[dict[str, Any], str]] = []
        self.before: list[tuple[Tensor, Tensor]] = []
        self._blocks: dict[StorageWeakRef, Block] = {}  # weak, so that torch can free what it is done with

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes over a second

    def add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(self.view(tensor, is_new=True))
        return tensor

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        self.watch.add((function, *(x for x in leaves(arguments) if not isinstance(x, Tensor))))
        other_generators = _other_generators()
        with ONE_AT_A_TIME, ExitStack() as stack:
            for name in ("numpy", "tolist"):  # they pass by torch's dispatcher
                stack.enter_context(replaced(Tensor, name, self._noticing(getattr(Tensor, name))))
            _active[threading.get_ident()] = self
            stack.callback(_active.pop, threading.get_ident())
            with self.watch.following_modules(), self:
                result = function(*arguments)
        self.watch.start(except_for=self.changing)
        if _other_generators() != other_generators:
            self.obstacle = "the code draws random numbers outside torch"
        self.obstacle = self.watch.obstacle or self.obstacle or self._loose_end()
        return result

    def _noticing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def noticing(*arguments: Any, **options: Any) -> Any:
            if is_recording():
                self.obstacle = self.obstacle or LEAVES_TORCH
            return method(*arguments, **options)

        return noticing

    def _loose_end(self) -> str:
        grads = (x.grad for x in self.watch.tensors if x.is_leaf and x.grad is not None)
        if any(StorageWeakRef(grad.untyped_storage()) in self._blocks for grad in grads):
            return "the code leaves gradients on the weights, which `gradient_step` does not"
        watched = {StorageWeakRef(tensor.untyped_storage()) for tensor in self.watch.tensors}
        if any(not block.is_temporary and key not in watched for key, block in self._blocks.items()):
            return "the code reads a tensor that belongs to no network, optimiser or argument"
        return ""

    def view(self, tensor: Tensor, is_new: bool = False) -> View:
        if tensor.device != self.device:
            raise Unrecordable(f"a tensor is on {tensor.device}, and the replay on {self.device}")
        if tensor.layout != torch.strided or type(tensor) not in (Tensor, nn.Parameter):
            raise Unrecordable("a tensor is sparse, or of a class of its own")
        if tensor.dtype in (torch.bfloat16, torch.float16):
            raise Unrecordable("the code computes in half precision")
        storage = tensor.untyped_storage()
        if (key := StorageWeakRef(storage)) not in self._blocks:
            self._blocks[key] = Block(storage.nbytes(), None if is_new else storage)
            if not is_new:
                whole = tensor.new_empty(0).set_(storage)
                self.before.append((whole, whole.clone()))
        shape, offset = tuple(tensor.shape), int(tensor.storage_offset())
        return View(self._blocks[key], tensor.dtype, shape, tensor.stride(), offset)

    def __torch_dispatch__(self, operation: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options, given = options or {}, None
        is_constant = _name(operation) in ("lift_fresh", "arange") and "out" not in options
        if not (self.obstacle or operation.is_view):  # a view is only another place in known memory
            with self.noting_obstacles():
                self._check(operation, arguments, options)
                given = mapped(self.view, (arguments, options), Tensor)
        result = operation(*arguments, **options)
        if not self.obstacle and (given or is_constant):
            with self.noting_obstacles():
                out = mapped(partial(self.view, is_new=True), result, Tensor)
                if is_constant:  # the function may go on to change it, so each replay starts from a copy
                    memory = result.clone().untyped_storage()
                    constant = View(Block(memory.nbytes(), memory), out.dtype, out.shape, out.strides, 0)
                    operation, given = torch.ops.aten.clone.default, ((constant,), {})
                self.steps += self._steps(operation, given, out)
        return result

    @contextmanager
    def noting_obstacles(self) -> Iterator[None]:
        try:
            yield
        except Unrecordable as reason:
            self.obstacle = str(reason)

    def _check(self, operation: Any, arguments: Any, options: dict[str, Any]) -> None:
        name, tags = _name(operation), operation.tags
        if torch.Tag.data_dependent_output in tags:
            raise Unrecordable(LEAVES_TORCH)
        by_position = name == "index" and all(x is None or x.dtype == torch.int64 for x in arguments[1])
        if (torch.Tag.dynamic_output_shape in tags and not by_position) or name in ("resize", "set"):
            raise Unrecordable(f"the size of a tensor depends on the data, in {name}")
        if name == "convolution" and self._has_loops:
            raise Unrecordable("a network has convolutions, which a replay would not speed up")
        if options.get("generator") or torch.is_inference_mode_enabled():
            raise Unrecordable("the code has a random generator of its own, or enters inference mode")

    def _steps(self, operation: Any, given: Any, out: Any) -> list[Step]:
        name, (arguments, options), inputs = _name(operation), given, leaves(given, View)
        blocks = {view.block for view in inputs}
        new = [None if view.block in blocks else view for view in leaves(out, View)]
        is_view = new and not any(new) and not operation._schema.is_mutable
        if is_view or name in NOTHING_TO_DO or torch.Tag.inplace_view in operation.tags:
            return []
        rule = FORMULAS.get(name) or FORMULAS.get(operation.__name__)
        if (
            (rule or name in STEPS)
            and self._has_loops
            and "out" not in options
            and _is_exact(name, inputs, out)
        ):
            with suppress(NotImplementedError, TypeError):  # for an argument that the rule does not know
                pairs = (
                    [(out, rule(*arguments, **options))] if rule else STEPS[name](out, *arguments, **options)
                )
                return [step for pair in pairs for step in assignment(*pair)]
        return [Call(DRAWS[name], (out,), {}) if name in DRAWS else Call(operation, arguments, options, new)]


@cache
def _name(operation: Any) -> str:
    """Without its overload, and without the mark of working in place."""
    return operation.overloadpacket.__name__.removesuffix("_")


def _is_exact(name: str, inputs: list[View], out: Any) -> bool:
    """Whether loops, which compute in float32, give what torch does."""
    given, made = {view.dtype for view in inputs}, {view.dtype for view in leaves(out, View)}
    if name == "sum" and given == {torch.bool} and made == {torch.int64}:
        return inputs[0].size < 2**24
    if made == {torch.float32}:
        return given <= STORED.keys()
    return given | made <= {torch.float32, torch.bool}


def _other_generators() -> tuple[Any, ...]:
    _, key, *position = np.random.get_state()
    return random.getstate(), bytes(key), position  # type: ignore[arg-type]
