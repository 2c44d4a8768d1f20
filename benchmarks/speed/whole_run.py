"""Whole Pendulum runs of SAC, start-up included, beside Stable-Baselines3's and SBX's at equal settings.

The processes take turns of two seconds. A short run of each first fills its caches.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

from benchmarks.speed.timing import Row, faster

STEPS = 20_000
# The others make no evaluation and no checkpoint, and we make as few as a run can.
OURS = (
    "-m tianshou_ext train sac --env Pendulum-v1 --steps {steps} --eval-every {steps} --eval-episodes 1 "
    "--final-episodes 1 --progress false {options}"
)
THEIRS = (
    "from {library} import SAC; from stable_baselines3.common.env_util import make_vec_env; "
    "SAC('MlpPolicy', make_vec_env('Pendulum-v1', {n_envs}), seed=0, {options}).learn({steps})"
)
# Eight environments, with their eight updates in one call, are faster than one for all three libraries.
SMALL = "batch_size=128, learning_starts=96, gradient_steps=8, policy_kwargs={'net_arch': [64, 64]}"
# For each job: our options, the environments, their options, and the libraries by name.
JOBS = {
    "2 x 64": ("--policy.width 64 --warmup-steps 96", 8, SMALL, {"SB3": "stable_baselines3", "SBX": "sbx"}),
    "preset `sb3`": ("--preset sb3", 1, "", {"SB3": "stable_baselines3"}),
}


def in_turns(commands: dict[str, list[str]], environment: dict[str, str]) -> dict[str, float]:
    seconds, running = dict.fromkeys(commands, 0.0), {}
    try:
        while waiting := [name for name in commands if name not in running or running[name].poll() is None]:
            for name in waiting:
                began = time.perf_counter()
                if name not in running:
                    running[name] = subprocess.Popen(commands[name], env=environment, start_new_session=True)
                os.killpg(running[name].pid, signal.SIGCONT)
                try:
                    if running[name].wait(2):
                        raise RuntimeError(f"{name} failed")
                except subprocess.TimeoutExpired:
                    os.killpg(running[name].pid, signal.SIGSTOP)
                seconds[name] += time.perf_counter() - began
    finally:
        for process in running.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return seconds


def time_runs(job: str, steps: int, folder: str) -> dict[str, float]:
    ours, n_envs, options, peers = JOBS[job]
    out = f"--out={tempfile.mkdtemp(dir=folder)}"
    commands = {"ours": [sys.executable, *OURS.format(steps=steps, options=ours).split(), out]}
    for name, library in peers.items():
        script = THEIRS.format(library=library, n_envs=n_envs, options=options, steps=steps)
        commands[name] = [sys.executable, "-c", script]
    jax_cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    return in_turns(commands, os.environ | {"OMP_NUM_THREADS": "1"} | jax_cache)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        time_runs("2 x 64", 160, folder)
        for job in JOBS:
            seconds = time_runs(job, STEPS, folder)
            ours = seconds.pop("ours")
            ratios = faster({name: theirs / ours for name, theirs in seconds.items()})
            yield Row(f"A whole SAC run on Pendulum, {STEPS:,} steps, {job}", ours, ratios)
