"""Runs that are killed, stopped, extended or disturbed."""

import csv
import hashlib
import json
import os
import resource
import signal
import time
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import ONLINE, exit_status, forked, run
from tests.families import EACH_RECIPE, OFFLINE, RUNS
from tests.tasks import Line, save_line_demonstrations
from tianshou_ext import interrupts
from tianshou_ext.runs import loop
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.logger import RunLogger

pytestmark = [pytest.mark.usefixtures("among_runs"), pytest.mark.runs()]

SAC = f"train sac {ONLINE} --steps 120 --warmup-steps 20 --checkpoint-every 20"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of `SAC`, run without a break."""
    folder = tmp_path_factory.mktemp("whole")
    assert run(f"{SAC} --out {folder}") == 0
    return folder


def at_call(owner, name, number, action):
    """A `prepare` under which `action` comes just before that call of a function."""
    calls, original = count(1), getattr(owner, name)

    def patched(*args, **kwargs):
        if next(calls) == number:
            action()
        return original(*args, **kwargs)

    return lambda: setattr(owner, name, patched)


def send(number):
    return lambda: os.kill(os.getpid(), number)


def rows(folder):
    with Path(folder, "progress.csv").open() as file:
        return list(csv.DictReader(file))


def result(folder):
    return json.loads(Path(folder, "result.json").read_text()) | {"seconds": None}


def assert_same_run(one, other):
    assert same(weights(ext.load(one)), weights(ext.load(other)))
    assert rows(one) == rows(other)
    assert result(one) == result(other)


def kill_at_rename(pattern, number):
    """The kill lands within a save: the file is written, but is not yet in its place."""
    calls, replace = count(1), Path.replace

    def patched(self, target):
        if target.match(pattern) and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(self, target)

    return lambda: setattr(Path, "replace", patched)


@pytest.mark.parametrize("name", EACH_RECIPE)
def test_a_run_killed_in_a_save_and_between_saves_ends_as_an_unbroken_one(name):
    command = f"train {RUNS[name]} --checkpoint-every {5 if name in OFFLINE else 15} --out broken"
    assert exit_status(forked(command, kill_at_rename("policy.pt", 2))) == -signal.SIGKILL
    cycles = {"skill-sac": 30, "tdmpc": 30, "skill-tdmpc": 30}.get(name, 15 if "--steps 60" in command else 2)
    later = at_call(RunLogger, "advance", 2 if name == "mdgps" else cycles, send(signal.SIGKILL))
    assert exit_status(forked(command, later)) == -signal.SIGKILL
    assert Path("broken/policy.pt").exists()
    assert run(command) == 0
    assert_same_run(name, "broken")
    assert not list(Path("broken").rglob("*.partial"))


@pytest.mark.slow
def test_twenty_kills_at_random_moments():
    """The replay is prioritised and wraps, and a good share of the time goes into saving."""
    command = f"{SAC} --steps 600 --checkpoint-every 6 --buffer-size 100 --prioritized true"
    assert run(f"{command} --out whole") == 0
    rng = np.random.default_rng(0)
    for _ in range(20):
        # The clock counts CPU time, and starts after one checkpoint, so that a slow machine gets on too.
        def wind(seconds=rng.uniform(0.001, 0.03)):  # noqa: B008
            signal.signal(signal.SIGPROF, lambda *_: send(signal.SIGKILL)())
            signal.setitimer(signal.ITIMER_PROF, seconds)

        process = forked(f"{command} --out broken", at_call(RunLogger, "advance", 4, wind))
        assert exit_status(process) == -signal.SIGKILL
    assert ext.load("broken").n_updates > 0
    assert run(f"{command} --out broken") == 0
    assert_same_run("whole", "broken")
    assert len(list(Path("broken/replay").iterdir())) <= 100 // 6 + 2
    events = EventAccumulator("broken", purge_orphaned_data=False).Reload()
    steps = [event.step for event in events.Scalars("train/decisions")]
    assert steps == [int(row["env_steps"]) for row in rows("whole")]


@pytest.mark.parametrize("pattern", ["replay_*.pt", "result.json"])
def test_a_kill_while_another_file_is_written(pattern, whole):
    killer = kill_at_rename(pattern, 3 if "replay" in pattern else 1)
    assert exit_status(forked(f"{SAC} --out broken", killer)) == -signal.SIGKILL
    assert run(f"{SAC} --checkpoint-every 50 --out broken") == 0
    assert_same_run(whole, "broken")


@pytest.mark.parametrize("number", interrupts.SIGNALS)
def test_a_signal_saves_stops_and_says_how_to_go_on(number, whole, capfd):
    process = forked(f"{SAC} --out broken", at_call(ext.SACPolicy, "update_many", 7, send(number)))
    assert exit_status(process) == 128 + number
    assert "run the same command with the same --out" in capfd.readouterr().err
    assert ext.load("broken").n_updates == 14
    assert run(f"{SAC} --out broken") == 0
    assert_same_run(whole, "broken")


def test_a_signal_does_not_wait_for_a_long_cycle(monkeypatch):
    monkeypatch.setattr(loop, "GRACE", 0.1)
    stuck = at_call(ext.SACPolicy, "learn", 30, lambda: (send(signal.SIGTERM)(), time.sleep(600)))
    assert exit_status(forked(f"{SAC} --out stuck", stuck)) == 128 + signal.SIGTERM
    assert ext.load("stuck").n_updates == 20


def test_a_signal_in_a_long_evaluation_loses_no_training(monkeypatch):
    command = f"{SAC} --eval-every 50"
    assert run(f"{command} --out whole") == 0
    monkeypatch.setattr(loop, "GRACE", 0.1)
    stuck = at_call(Evaluator, "__call__", 1, lambda: (send(signal.SIGTERM)(), time.sleep(600)))
    assert exit_status(forked(f"{command} --out stuck", stuck)) == 128 + signal.SIGTERM
    assert ext.load("stuck").n_updates == 30
    assert run(f"{command} --out stuck") == 0
    assert_same_run("whole", "stuck")


@pytest.mark.runs("ddpg")
def test_going_on_by_the_saved_config_keeps_the_command_valid_and_other_event_files():
    Path("ddpg/events.out.tfevents.1.mine").touch()
    assert run("train ddpg --config ddpg/config.yaml --steps 70 --out ddpg") == 0
    assert run(f"train {RUNS['ddpg']} --steps 80 --out ddpg") == 0
    assert len(list(Path("ddpg").glob("events.*"))) == 2


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.runs("sac")
def test_a_finished_run_says_so(capsys):
    before = files("sac")
    assert run(f"train {RUNS['sac']} --out sac") == 0
    assert run("train sac --config sac/config.yaml --out sac") == 0
    assert capsys.readouterr().out.count("sac is already finished: success") == 2
    assert files("sac") == before


@pytest.mark.parametrize("size", [1000, 50])
def test_more_steps_extend_a_run(size):
    assert run(f"{SAC} --buffer-size {size} --out whole") == 0
    for steps in (60, 90, 120):
        assert run(f"{SAC} --buffer-size {size} --steps {steps} --out grown") == 0
    assert same(weights(ext.load("whole")), weights(ext.load("grown")))
    steps = [int(row["env_steps"]) for row in rows("grown")]
    assert steps == sorted(set(steps))
    assert result("grown") | {"eval_steps": None} == result("whole") | {"eval_steps": None}


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_RECIPE)
def test_every_recipe_can_be_extended(name):
    before = result(name)
    steps = int(1.4 * (before["env_steps"] or before["updates"]))
    assert run(f"train {RUNS[name]} --steps {steps} --out {name}") == 0
    assert result(name)["updates"] > before["updates"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--seed 1", "with seed 0 where this has 1"),
        ("--policy.gamma 0.5", "policy.gamma"),
        ("--steps 100", "with steps 300 where this has 100"),
        ("--env-kwargs 'goal: 0.5'", "env_kwargs.goal"),
    ],
)
@pytest.mark.runs("tdmpc")
def test_a_changed_config_is_refused(change, message, capsys):
    before = files("tdmpc")
    assert run(f"train {RUNS['tdmpc']} {change} --out tdmpc") == 2
    assert message in capsys.readouterr().err
    assert files("tdmpc") == before


@pytest.mark.runs("skills")
def test_a_run_records_what_it_was_made_with_and_refuses_other_data(capsys):
    record = json.loads(Path("skills/run.json").read_text())
    assert (record["seed"], record["versions"]["torch"]) == (0, torch.__version__)
    assert record["sha256"]["data"] == hashlib.sha256(Path("data.npz").read_bytes()).hexdigest()
    save_line_demonstrations("data.npz", act=np.full_like(np.load("data.npz")["act"], 2))
    assert run(f"train {RUNS['skills']} --steps 50 --out skills") == 2
    assert "data.npz has changed" in capsys.readouterr().err


def test_a_second_writer_is_refused(capsys):
    first = forked(f"{SAC} --out shared", at_call(ext.SACPolicy, "learn", 5, send(signal.SIGSTOP)))
    os.waitpid(first.pid, os.WUNTRACED)
    assert run(f"{SAC} --out shared") == 2
    assert "another process is writing to shared" in capsys.readouterr().err
    os.kill(first.pid, signal.SIGCONT)
    assert exit_status(first) == 0


def test_a_full_disk_keeps_the_last_checkpoint(whole, capfd):
    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert exit_status(forked(f"{SAC} --out full", at_call(ext.SACPolicy, "update_many", 15, fill))) == 2
    assert "error: cannot write full/policy.pt" in capfd.readouterr().err
    assert ext.load("full").n_updates == 20
    assert run(f"{SAC} --out full") == 0
    assert_same_run(whole, "full")


class Poisoned(Line):
    steps = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        return obs, 1e300 if self.steps > 25 else reward, *rest


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(capsys):
    assert run(f"{SAC} --env tests.runs.test_resume:Poisoned --out poisoned") == 2
    assert "a loss became" in capsys.readouterr().err
    policy = ext.load("poisoned")
    assert policy.n_updates == 20
    assert all(tensor.isfinite().all() for tensor in weights(policy).values())


class Unrepeatable(Line):
    def observe(self):
        return np.float32([self.x, np.random.default_rng().random()])


def test_episodes_that_do_not_repeat_are_cut_and_never_joined(capsys, monkeypatch):
    command, buffers = f"{SAC} --env tests.runs.test_resume:Unrepeatable --out odd", []
    assert run(f"{command} --steps 50") == 0
    monkeypatch.setattr(
        ext.SACPolicy, "process_fn", lambda _, batch, buffer, __: buffers.append(buffer) or batch
    )
    with warnings.catch_warnings(action="always"):
        assert run(command) == 0
    assert "the open episodes are cut short" in capsys.readouterr().err
    buffer = buffers[-1]
    inner = np.setdiff1d(buffer.sample_indices(0), buffer.unfinished_index())
    inner = inner[~buffer.done[inner]]
    assert len(buffer) == 120
    assert np.array_equal(buffer.obs_next[inner], buffer.obs[buffer.next(inner)])


def flipped(content):
    return content[:99] + bytes([content[99] ^ 4]) + content[100:]


@pytest.mark.parametrize("name", ["policy.pt", "replay/*"])
@pytest.mark.parametrize("damage", [flipped, lambda content: content[:-30]])
@pytest.mark.runs("ddpg")
def test_a_damaged_file_is_named_and_nothing_is_overwritten(name, damage, capsys):
    path = next(Path("ddpg").glob(name))
    path.write_bytes(damage(path.read_bytes()))
    before = files("ddpg")
    assert run(f"train {RUNS['ddpg']} --steps 80 --out ddpg") == 2
    assert f"{path} is damaged" in capsys.readouterr().err
    assert files("ddpg") == before


@pytest.mark.runs("skill-sac")
def test_environments_in_subprocesses_give_the_same_run():
    assert run(f"train {RUNS['skill-sac']} --env-workers subprocess --out apart") == 0
    assert_same_run("skill-sac", "apart")
