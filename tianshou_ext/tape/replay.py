"""When to record, when to replay, and when to leave a function to torch."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from tianshou_ext.errors import InputError
from tianshou_ext.tape.formulas import Unrecordable
from tianshou_ext.tape.graphs import GraphProgram
from tianshou_ext.tape.loops import Loop
from tianshou_ext.tape.passes import suits_bfloat16
from tianshou_ext.tape.program import NUMBERS, Program
from tianshou_ext.tape.recorder import ONE_AT_A_TIME, Recorder
from tianshou_ext.tape.steps import leaves, mapped
from tianshou_ext.tape.watch import Unwatched, Watch

Result = TypeVar("Result")
Backend = Literal["auto", "kernel", "torch", "cuda-graph"]

MOST_SIGNATURES, MOST_VERSIONS = 256, 4
FREE_RECORDINGS, CALLS_PER_RECORDING = 8, 200  # for one signature; more would cost more than replays save
TOLERANCE, TRIALS = 1e-2, 3


class Recording(NamedTuple):
    function: Callable[..., Any]
    watch: Watch
    changing: list[tuple[dict[str, Any], str]]
    program: Program | None
    obstacle: str


@dataclass
class History:
    """Of one function, for one signature of its arguments."""

    recordings: list[Recording] = field(default_factory=list)
    n_calls: int = 0
    n_recorded: int = 0


class Tape(Unwatched):
    """`tape(function, *arguments)` gives what the function would, and from the second call on much sooner.

    Arrays and floats among the arguments reach the function as float32 tensors. They and tensors may have
    other values at each call, and may be inside tuples and dicts. For other shapes, or another value of any
    other argument, there is another recording. The function may change weights, optimisers and buffers in
    place, and returns tensors, which may be inside tuples and dicts too. No gradient passes in or out.

    Attributes:
        backend: "auto" leaves to torch what cannot be recorded, "kernel" raises, and "torch" records nothing.
            "cuda-graph" is as "auto", for networks on a GPU.
        bfloat16_from: a matrix product whose three sizes are all at least this has its factors rounded to
            bfloat16, on a processor that multiplies those twice as fast. Sums and all else stay float32.
        obstacle: why the latest function could not be recorded, or "" if it could. None before any call.
    """

    def __init__(self, backend: Backend = "auto", bfloat16_from: int | None = None) -> None:
        self.backend, self.bfloat16_from = backend, bfloat16_from
        self.obstacle: str | None = None
        self._histories: dict[Any, History] = {}
        self._memory, self._lock = torch.UntypedStorage(0), threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no recordings, as they are of the original's memory."""
        return Tape, (self.backend, self.bfloat16_from)

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if _is_intercepted():
            return _in_torch(function, arguments)
        with self._lock:
            return self._call(function, arguments)[0]

    def each(self, function: Callable[..., Result], batches: Sequence[Any], *arguments: Any) -> list[Result]:
        """`[self(function, one, *arguments) for one in zip(*batches)]`, for arrays or tensors as `batches`.

        Nothing can change between these calls, so only the first is checked.
        """
        if _is_intercepted():
            return [self(function, one, *arguments) for one in zip(*batches, strict=True)]
        results, program, values = [], None, list[Any]()
        with self._lock:
            for one in zip(*batches, strict=True):
                if program is None:
                    result, program, values = self._call(function, (one, *arguments))
                    results.append(result)
                else:
                    results.append(program([*one, *values[len(one) :]]))
        return results

    def _call(self, function: Callable[..., Any], arguments: Any) -> tuple[Any, Program | None, list[Any]]:
        """The result and, if it was replayed, the program with the values that it took."""
        values: list[Any] = []
        if self.backend == "torch":
            return _in_torch(function, arguments), None, values
        identity = getattr(function, "__code__", function), getattr(function, "__self__", None)
        mode = self.backend == "cuda-graph", self.bfloat16_from
        key = identity, torch.is_grad_enabled(), mode, _signature(arguments, values)
        history = self._histories.get(key) or self._new_history(key)
        history.n_calls += 1
        for recorded, watch, changing, program, obstacle in history.recordings:
            if recorded == function and watch.is_unchanged():
                self._note(obstacle)
                values += [float(entries[name]) for entries, name in changing]
                return program(values) if program else _in_torch(function, arguments), program, values
        if history.n_recorded > FREE_RECORDINGS + history.n_calls / CALLS_PER_RECORDING:
            self._note("something that the code reads or sets in Python keeps changing")
            return _in_torch(function, arguments), None, values
        history.n_recorded += 1
        with torch.inference_mode(False), torch.set_grad_enabled(key[1]):
            recording, result = self._record(function, arguments)
        history.recordings = [recording, *history.recordings[: MOST_VERSIONS - 1]]
        self._note(recording.obstacle)
        return result, None, values

    def _note(self, obstacle: str) -> None:
        self.obstacle = obstacle
        if obstacle and self.backend == "kernel":
            raise InputError(f"backend cannot be kernel, because {obstacle}")

    def _new_history(self, key: Any) -> History:
        if len(self._histories) >= MOST_SIGNATURES:
            del self._histories[next(iter(self._histories))]
        return self._histories.setdefault(key, History())

    def _arena(self, device: torch.device, nbytes: int) -> torch.UntypedStorage:
        """Programs share their memory, as none leaves anything there."""
        if nbytes > self._memory.nbytes() or device != self._memory.device:
            self._memory = torch.zeros(nbytes, dtype=torch.uint8, device=device).untyped_storage()
        return self._memory

    def _record(self, function: Callable[..., Any], arguments: Any) -> tuple[Recording, Any]:
        """The result is the replay's, so that a resumed run computes just what an unbroken one does."""
        tensors, as_graph = _as_tensors(function, arguments), self.backend == "cuda-graph"
        recorder = Recorder(next((x.device for x in leaves(tensors, Tensor) if as_graph), None))
        device = recorder.device
        generator = (
            torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        )
        first_state = generator.get_state()
        copies = mapped(lambda x: x.clone(memory_format=torch.contiguous_format), tensors, Tensor)
        with recorder.noting_obstacles():
            mapped(recorder.add_input, copies, Tensor)
        result = mapped(Tensor.detach, recorder.run(function, copies), Tensor)
        recording = Recording(function, recorder.watch, recorder.changing, None, recorder.obstacle)
        if recorder.obstacle or not recorder.watch.is_unchanged():  # as an optimiser's first step changes it
            return recording, result

        def rewind() -> None:
            generator.set_state(first_state)
            for memory, before in recorder.before:
                memory.copy_(before)

        def outcome(result: Any) -> list[Tensor]:
            found = [*leaves(result, Tensor), *(memory.clone() for memory, _ in recorder.before)]
            drawn = torch.rand(4, device=device)
            rewind()
            return [*found, drawn]

        def replay(tensors: Any) -> Any:
            numbers = [float(entries[name]) for entries, name in recorder.changing]
            return program(leaves(tensors, Tensor) + numbers)

        with recorder.noting_obstacles(), ONE_AT_A_TIME:
            if not all(isinstance(x, Tensor | str | float | None) for x in leaves(result)):
                raise Unrecordable("the code returns something other than tensors")
            parts = recorder.steps, recorder.inputs, mapped(recorder.view, result, Tensor)
            new_program = partial(GraphProgram if as_graph else Program, *parts, partial(self._arena, device))
            program = new_program(None)
        if recorder.obstacle:
            return recording._replace(obstacle=recorder.obstacle), result
        # Rounding can tip a comparison, and so a whole result. It will not do so for slightly other inputs.
        for trial in range(TRIALS):
            expected = outcome(_in_torch(function, moved := _scaled(tensors, trial)) if trial else result)
            actual = outcome(replay(moved if trial else tensors))
            if all(map(_is_close, actual, expected)):
                products = (step.product() for step in recorder.steps if isinstance(step, Loop))
                if any(suits_bfloat16(product, self.bfloat16_from) for product in products):
                    with ONE_AT_A_TIME:  # only now, as this rounding would blunt the check
                        program = new_program(self.bfloat16_from)
                return recording._replace(program=program), replay(tensors)
        return recording._replace(obstacle="the replay differed from torch"), _in_torch(function, arguments)


def _is_intercepted() -> bool:
    """Whether something else follows torch's operations, such as an export or an outer recording."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._get_tracing_state()
    )


def _signature(arguments: Any, inputs: list[Any]) -> tuple[Any, ...]:
    """All but the values of the inputs, which are appended to `inputs`."""
    signature: list[Any] = []
    for one in arguments:
        if isinstance(one, NUMBERS):
            inputs.append(one)
            signature.append(getattr(one, "shape", ()))
        elif isinstance(one, (tuple, list)):
            signature.append((type(one), _signature(one, inputs)))
        elif isinstance(one, dict):
            signature.append((tuple(one), _signature(one.values(), inputs)))
        elif isinstance(one, Tensor):
            inputs.append(one)
            signature.append((one.shape, one.dtype, one.is_cpu))
        else:
            signature.append(one)
    return tuple(signature)


def _as_tensors(function: Callable[..., Any], arguments: Any) -> Any:
    modules = leaves((getattr(function, "__self__", None), arguments), nn.Module)
    device = next((weight.device for module in modules for weight in module.parameters()), None)

    def as_tensor(x: Any) -> Tensor:
        return x.detach() if isinstance(x, Tensor) else torch.as_tensor(x, dtype=torch.float32, device=device)

    return mapped(as_tensor, arguments, (Tensor, *NUMBERS))


def _in_torch(function: Callable[..., Result], arguments: Any) -> Result:
    return mapped(Tensor.detach, function(*_as_tensors(function, arguments)), Tensor)


def _scaled(tensors: Any, trial: int) -> Any:
    return mapped(lambda x: x * (1 - trial / 64) if x.is_floating_point() else x.clone(), tensors, Tensor)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if torch.equal(actual, expected):
        return True
    actual, expected = (x.double().nan_to_num(1e30, 2e30, -2e30) for x in (actual, expected))
    return bool((actual - expected).norm() <= TOLERANCE * expected.norm() + 1e-5 * expected.numel() ** 0.5)
