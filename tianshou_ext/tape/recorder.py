"""Listening to torch while a function runs."""

import math
import random
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tianshou_ext.tape.codegen import STORED
from tianshou_ext.tape.formulas import Block, Unrecordable, View
from tianshou_ext.tape.program import Call, Step, assignment, leaves, mapped
from tianshou_ext.tape.rules import FORMULAS, STEPS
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
        return recorder.add_input(torch.tensor(float(entries[key])))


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

    def __init__(self) -> None:
        super().__init__()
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
        self.watch.add((function, mapped(lambda _: None, tuple(arguments), Tensor | list)))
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
        if not tensor.is_cpu or tensor.layout != torch.strided or type(tensor) not in (Tensor, nn.Parameter):
            raise Unrecordable("the device is not the CPU" if not tensor.is_cpu else "a tensor is not plain")
        if tensor.dtype in (torch.bfloat16, torch.float16):
            raise Unrecordable("the code computes in half precision")
        storage = tensor.untyped_storage()
        if (key := StorageWeakRef(storage)) not in self._blocks:
            self._blocks[key] = Block(storage.nbytes(), None if is_new else storage)
            if not is_new:
                whole = torch.empty(0, dtype=tensor.dtype).set_(storage)
                self.before.append((whole, whole.clone()))
        shape, offset = tuple(tensor.shape), int(tensor.storage_offset())
        return View(self._blocks[key], tensor.dtype, shape, tensor.stride(), offset)

    def __torch_dispatch__(self, operation: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options, seen, name = options or {}, None, _name(operation)
        if not self.obstacle and (name == "lift_fresh" or not operation.is_view):
            try:
                _check(operation, arguments, options)
                seen = () if name == "lift_fresh" else mapped(self.view, (arguments, options), Tensor)
            except Unrecordable as reason:
                self.obstacle = str(reason)
        result = operation(*arguments, **options)
        try:
            if seen == ():  # a constant, which the function may go on to change
                constant, place = result.clone().untyped_storage(), self.view(result, is_new=True)
                source = View(Block(constant.nbytes(), constant), place.dtype, place.shape, place.strides, 0)
                self._add(torch.ops.aten.clone.default, (source,), {}, place, [place])
            elif seen and name not in NOTHING_TO_DO and torch.Tag.inplace_view not in operation.tags:
                blocks = {view.block for view in leaves(seen, View)}
                out = mapped(lambda tensor: self.view(tensor, is_new=True), result, Tensor)
                new = [None if view.block in blocks else view for view in leaves(out, View)]
                if any(new) or operation._schema.is_mutable or not new:
                    self._add(operation, seen[0], seen[1], out, new)
            elif seen:
                mapped(lambda tensor: self.view(tensor, is_new=True), result, Tensor)
        except Unrecordable as reason:
            self.obstacle = str(reason)
        return result

    def _add(self, operation: Any, arguments: Any, options: Any, out: Any, new: list[View | None]) -> None:
        name, inputs = _name(operation), leaves((arguments, options), View)
        rule = FORMULAS.get(name) or FORMULAS.get(operation.__name__)
        try:
            if not (rule or name in STEPS) or "out" in options or not _is_exact(name, inputs, out):
                raise NotImplementedError
            pairs = [(out, rule(*arguments, **options))] if rule else STEPS[name](out, *arguments, **options)
            self.steps += [step for pair in pairs for step in assignment(*pair)]
        except (NotImplementedError, TypeError):  # the second, for an argument that the rule does not know
            self.steps.append(
                Call(DRAWS[name], (out,), {}) if name in DRAWS else Call(operation, arguments, options, new)
            )


@cache
def _name(operation: Any) -> str:
    """Without its overload, and without the mark of working in place."""
    return operation.overloadpacket.__name__.removesuffix("_")


def _check(operation: Any, arguments: Any, options: dict[str, Any]) -> None:
    name, tags = _name(operation), operation.tags
    if torch.Tag.data_dependent_output in tags:
        raise Unrecordable(LEAVES_TORCH)
    by_position = name == "index" and all(x is None or x.dtype == torch.int64 for x in arguments[1])
    if (torch.Tag.dynamic_output_shape in tags and not by_position) or name in ("resize", "set"):
        raise Unrecordable(f"the size of a tensor depends on the data, in {name}")
    if name == "convolution":
        raise Unrecordable("a network has convolutions, which a replay would not speed up")
    if options.get("generator") or torch.is_inference_mode_enabled():
        raise Unrecordable("the code has a random generator of its own, or enters inference mode")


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
