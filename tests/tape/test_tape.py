"""A recording is never replayed stale, and what cannot be recorded runs in torch, with a reason."""

import copy
import pickle
import random
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from tianshou_ext.errors import InputError
from tianshou_ext.nn.optim import adam, gradient_step
from tianshou_ext.tape import Tape, compiler, graphs, loops, rules
from tianshou_ext.tape.formulas import Unrecordable, View

GAIN = 1.0
X = torch.tensor([[1.0, -2.0], [0.5, 3.0]])


@dataclass
class Options:
    shifts: list


def gained(x):
    return GAIN * x


class Base(nn.Module):
    def forward(self, x):
        return gained(x)


class Network(Base):
    power = 1

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1))
        self.scale, self.options = 2.0, Options([0.5])
        self.register_buffer("offset", torch.ones(()))

    def forward(self, x):
        output = self.layers(super().forward(x)) ** self.power
        return self.scale * output + sum(self.options.shifts) + self.offset + self.training


CHANGES = {
    "a number": lambda net, _: setattr(net, "scale", 3.0),
    "an entry of an option": lambda net, _: net.options.shifts.__setitem__(0, 2.0),
    "the length of an option": lambda net, _: net.options.shifts.append(2.0),
    "a buffer": lambda net, _: setattr(net, "offset", torch.zeros(())),
    "the values of a weight": lambda net, _: net.layers[2].bias.data.add_(1),
    "the memory of a weight": lambda net, _: setattr(net.layers[2].bias, "data", torch.ones(1)),
    "a layer": lambda net, _: net.layers.__setitem__(1, nn.Tanh()),
    "one more layer": lambda net, _: net.layers.append(nn.Sigmoid()),
    "the mode": lambda net, _: net.eval(),
    "a hook": lambda net, _: net.layers[0].register_forward_hook(lambda *given: given[2] + 9),
    "a method of the instance": lambda net, _: setattr(net.layers[1], "forward", torch.exp),
    "a method of the class": lambda _, patch: patch.setattr(nn.ReLU, "forward", lambda _, x: x.exp()),
    "an attribute of the class": lambda _, patch: patch.setattr(Network, "power", 2),
    "a global variable": lambda _, patch: patch.setitem(globals(), "GAIN", -7.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(change, monkeypatch):
    network, tape = Network(), Tape()
    before = tape(network, X)
    assert tape.obstacle == ""
    CHANGES[change](network, monkeypatch)
    assert not torch.allclose(network(X), before)
    torch.testing.assert_close(tape(network, X), network(X))


def test_a_closure_and_the_arguments_may_change():
    factor, tape = 2, Tape("kernel")

    def scaled(x, shift, times):
        return {"y": factor * x * times + shift}

    for factor, x, shift, times in ((2, X, 0.5, 1), (2, -X, 1.5, 1), (3, X, 0.5, 1), (3, X[:1], 0.5, 4)):
        torch.testing.assert_close(
            tape(scaled, x.double().numpy(), shift, times), {"y": factor * x * times + shift}
        )


def test_the_function_runs_once_for_each_state_that_recurs(monkeypatch):
    network, tape = Network(), Tape()
    expected = [tape(network.train(mode), X) for mode in (True, False)]
    monkeypatch.delattr(nn.functional, "linear")
    assert all(torch.equal(tape(network.train(mode), X), expected[not mode]) for mode in (True, False))


def test_results_are_the_callers_own_and_a_constant_starts_anew():
    def total(x):
        return torch.tensor([1.0, 2.0]).add_(x[0])

    tape = Tape("kernel")
    results = tape.each(total, [X]), tape.each(lambda row: row[0] * 2, [X])
    assert [[one.tolist() for one in some] for some in results] == [[[2, 0], [1.5, 5]], [[2, -4], [1, 6]]]


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Remembering(nn.Module):
    def forward(self, x):
        self.last = 2 * x
        return self.last


@pytest.mark.parametrize("kind", [Counting, Remembering])
def test_code_that_changes_python_runs_in_torch(kind):
    ours, theirs, tape = kind(), kind(), Tape()
    for step in range(12):
        assert torch.equal(tape(ours, X + step), theirs(X + step))
    assert "keeps changing" in tape.obstacle and repr(vars(ours)) == repr(vars(theirs))


def test_an_optimiser_of_ones_own_is_watched_whole():
    class Fading(torch.optim.SGD):
        count = 0

        def step(self):
            self.count += 1
            weight.data -= 1 / self.count

    weight, tape = nn.Parameter(torch.zeros(())), Tape()
    optim = Fading([weight])
    for _ in range(3):
        tape(optim.step)
    assert weight.item() == pytest.approx(-1 - 1 / 2 - 1 / 3)


TABLE, WEIGHT, CONVOLUTION = np.ones(2, np.float32), nn.Parameter(torch.ones(2)), nn.Conv1d(2, 1, 1)


def reseeding(x):
    with torch.random.fork_rng():
        torch.manual_seed(5)
        return x + torch.randn(2)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.sum().item(), "takes a value out"),
        (lambda x: x if x.sum() > 0 else -x, "takes a value out"),
        (lambda x: torch.from_numpy(2 * x.numpy()), "takes a value out"),
        (lambda x: x * x.tolist()[0][0], "takes a value out"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: x + 0 * np.random.rand(), "outside torch"),
        (lambda x: x + 0 * random.random(), "outside torch"),
        (lambda x: x * float(TABLE[0]), "type ndarray"),
        (lambda x: CONVOLUTION(x), "convolutions"),
        (lambda x: x.bfloat16() * 2, "half precision"),
        (lambda x: [(x * WEIGHT).sum().backward(), x][1], "leaves gradients"),
        (lambda x: x * globals()["WEIGHT"], "belongs to no network"),
        (reseeding, "differed from torch"),
    ],
)
def test_what_cannot_be_recorded(function, reason):
    tape = Tape()
    for x in (X, -X):
        assert torch.equal(tape(function, x), function(x))
        assert reason in tape.obstacle
    with pytest.raises(InputError, match=f"backend cannot be kernel.*{reason}"):
        Tape("kernel")(function, X)


def trained(backend, updates=4, network=None):
    torch.manual_seed(0)
    network, tape = (
        network or nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.3)),
        Tape(backend),
    )
    optim = adam(network.parameters(), 0.01, eps=1e-3)

    def update(x):
        gradient_step(optim, (network(x) - 1).square().mean())

    for _ in range(updates):
        tape(update, torch.randn(8, 2))
    return network.state_dict(), tape, update


def test_running_statistics_and_dropout_are_as_in_torch():
    torch.testing.assert_close(trained("kernel")[0], trained("torch")[0])


def test_a_wrong_rule_is_noticed_and_changes_nothing(monkeypatch):
    monkeypatch.setitem(rules.FORMULAS, "sub", lambda x, y, alpha=1: x + y)
    weights, tape, _ = trained("auto")
    assert "differed from torch" in tape.obstacle
    torch.testing.assert_close(weights, trained("torch")[0], rtol=0, atol=1e-7)


def test_a_loss_that_is_not_finite_stops_a_replay_before_its_step():
    weights, tape, update = trained("kernel", network=nn.Linear(2, 1))
    before = copy.deepcopy(weights)
    with pytest.raises(FloatingPointError, match="a loss became nan"):
        tape(update, torch.full((8, 2), torch.nan))
    torch.testing.assert_close(weights, before, rtol=0, atol=0)


def test_no_access_leaves_its_memory():
    tape = Tape("kernel")
    tape(torch.index_select, X, 0, torch.tensor([1]))
    with pytest.raises(IndexError):
        tape(torch.index_select, X, 0, torch.tensor([2]))
    with pytest.raises(Unrecordable, match="past its memory"):
        View.temporary((4, 3)).strided((4, 3), (3, 1), skip=1).tensor()


def test_a_copy_has_no_recordings_and_torch_is_left_as_it_was():
    before = dict(vars(nn.Module)), dict(vars(torch.Tensor))
    _, tape, _ = trained("kernel")
    with pytest.raises(RuntimeError):
        tape(torch.mm, X, X[0])
    assert (dict(vars(nn.Module)), dict(vars(torch.Tensor))) == before
    assert not pickle.loads(pickle.dumps(tape))._histories and copy.deepcopy(tape).backend == "kernel"


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(tmp_path, monkeypatch):
    def as_a_new_process(folder):
        monkeypatch.setattr(compiler, "_folder", lambda: folder)
        monkeypatch.setattr(compiler, "_engine", cache(new_engine))
        monkeypatch.setattr(loops, "_elementwise", compiler.compiled(loops._elementwise.__wrapped__))
        return Tape("kernel")(lambda x: (3 * x).tanh().sum(0), X.repeat(9, 9))

    new_engine = compiler._engine.__wrapped__
    loops.runner([])  # so that the loop over rows, which later tests share, is in the lasting engine
    first = as_a_new_process(tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "Code")
        assert torch.equal(as_a_new_process(tmp_path), first)
    for damage in (lambda _: b"", lambda code: code[:-9] + bytes(9 * [7])):
        for file, code in files.items():
            file.write_bytes(damage(code))
        assert torch.equal(as_a_new_process(tmp_path), first)
    assert files and all(file.read_bytes() == code for file, code in files.items())
    assert torch.equal(as_a_new_process(next(iter(files)) / "no folder"), first)


def test_all_of_a_cuda_graph_but_its_capture(monkeypatch):
    captured = []

    def in_turn(calls):
        captured.append(calls)
        return lambda: [call() for call in calls]

    monkeypatch.setattr(graphs, "_captured", in_turn)
    weights, tape, update = trained("cuda-graph")
    assert tape.obstacle == "" and len(captured) == 2  # before the check of the loss, and after it
    torch.testing.assert_close(weights, trained("torch")[0])
    with pytest.raises(FloatingPointError):
        tape(update, torch.full((8, 2), torch.nan))


def test_arguments_in_dicts_and_lists_are_inputs_or_watched():
    options, tape = type("Plain", (), {})(), Tape("kernel")

    def shifted(named, listed):
        return named["x"] * named["gain"] + listed[0].shifts[0]

    for gain, options.shifts in ((2, [1]), (3, [1]), (3, [5])):
        result = tape(shifted, {"x": X, "gain": np.float32(gain)}, [options])
        assert torch.equal(result, X * gain + options.shifts[0])
