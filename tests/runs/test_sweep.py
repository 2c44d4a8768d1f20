"""Sweeps. Ray is only ever started inside a network namespace that has nothing but loopback."""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import ONLINE, exit_status, forked, run
from tianshou_ext.commands import sweep

SET_UP = 'ip link set lo up && SWEEP_PID=$$ exec "$@"'
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", SET_UP, "sh"]
SAC = f"sac {ONLINE} --steps 80 --warmup-steps 20 --checkpoint-every 20"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_ray(arguments):
    """The exit status of a sweep in a namespace of its own."""
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment.pop("RAY_ADDRESS", None)
    words = [*ISOLATED, sys.executable, "-m", "tianshou_ext", *shlex.split(arguments), "--ray"]
    return subprocess.run(words, env=environment, timeout=600).returncode


def on_processes(arguments):
    return exit_status(forked(arguments, lambda: os.environ.update(SWEEP_PID=str(os.getpid()))))


@pytest.mark.parametrize(
    ("command", "env_workers"),
    [(on_processes, "inline"), pytest.param(on_ray, "ray", marks=pytest.mark.slow)],
)
def test_a_sweep_survives_a_failure_and_a_killed_worker_and_equals_its_runs_made_one_by_one(
    command, env_workers, capfd, monkeypatch
):
    """One sweep has all the cases, as each new process takes seconds to import torch."""
    fork = multiprocessing.get_context("fork")
    monkeypatch.setattr(sweep, "multiprocessing", SimpleNamespace(get_context=lambda _: fork))
    Path("fails").write_text("policy: {target_entropy: 5}")
    Path("killed").write_text("env: tests.tasks:Fatal")
    Path("apart").write_text(f"n_envs: 1\nenv_workers: {env_workers}")
    Path("kill-one").touch()
    grid = f"sweep {SAC} --seeds 1 --workers 2 --out sweep --grid config=killed,apart"
    status, (out, err) = command(f"{grid},fails"), capfd.readouterr()
    assert (status, out.count(" done: ")) == (2, 2), err
    assert "config=fails/seed-1 failed: a target entropy of 5.0 cannot be reached" in out
    assert "1 of 3 runs failed" in err
    assert not Path("kill-one").exists()
    for name, options in (("killed", ""), ("apart", "--n-envs 1")):
        assert run(f"train {SAC} {options} --seed 1 --out alone/{name}") == 0
        assert same(weights(ext.load(f"sweep/config={name}/seed-1")), weights(ext.load(f"alone/{name}")))
    # With nothing left to do, no worker is started.
    monkeypatch.setattr(sweep, "_on_processes", None)
    assert run(grid) == 0
    assert capfd.readouterr().out.count(" skipped: ") == 2


@pytest.mark.slow
@pytest.mark.parametrize("command", [on_processes, on_ray])
def test_a_stopped_sweep_lets_its_runs_save(command, capfd):
    run_for_long = "--env tests.tasks:Preempted --n-envs 1 --steps 900 --checkpoint-every 900"
    status, err = command(f"sweep {SAC} {run_for_long} --workers 1 --out sweep"), capfd.readouterr().err
    assert status == 143, err
    assert "run the same command" in err
    assert ext.load("sweep/seed-0").n_updates >= 5


def test_a_plan_has_every_combination_in_a_folder_of_its_own():
    grid = ["policy.width=[8,8],4", "data=../a/{seed}.npz"]
    runs = sweep.plan_sweep("icvf", "out", ["0-1", "7"], grid, ["--policy.lr", "1e-3"])
    configs = [one.request.config for one in runs]
    assert [(c.policy.width, c.data, c.seed) for c in configs] == [
        (width, f"../a/{seed}.npz", seed) for width in ([8, 8], 4) for seed in (0, 1, 7)
    ]
    assert all(len(one.folder.path.parts) == 4 and ".." not in one.folder.path.parts for one in runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid policy.gamma=0.9,2", "gamma must be between 0 and 1"),
        ("--grid policy.gama=0.9", "gama"),
        ("--grid policy.gamma", "OPTION=VALUE"),
        ("--grid steps=100,200", "both in --grid and an option"),
        ("--seeds 1 1", "given twice"),
        ("--seeds 0-999999999", "a sweep may have 1000"),
        ("--seeds x", "a seed is a number"),
        ("--seed 1", "--seeds"),
        ("--workers 0", "at least 1"),
    ],
)
def test_bad_input_is_refused_before_a_worker_starts(options, message, capsys, monkeypatch):
    monkeypatch.setattr(sweep, "_on_processes", None)
    assert run(f"sweep {SAC} {options} --out sweep") == 2
    assert message in capsys.readouterr().err
    assert not Path("sweep").exists()
