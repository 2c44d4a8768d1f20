"""Whole Pendulum runs of SAC, start-up included, beside those of three libraries at equal settings.

The processes take turns of two seconds. A short run of each first fills its caches. RLtools does not load
beside torch, so `make bench` gives it an environment of its own, inside this one.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.speed.timing import Row, faster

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
# With one environment, as it makes one update for a step of all of them. Its hidden layers are 2 x 64.
RLTOOLS = """
import gymnasium as gym, rltools
def new_env():
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1)
    env.reset(seed=0)
    return env
options = dict(ACTOR_BATCH_SIZE=128, CRITIC_BATCH_SIZE=128, STEP_LIMIT=100_000, enable_evaluation=False)
state = rltools.SAC(new_env, **options).State(0)
for _ in range({steps}):
    state.step()
"""
LIBRARIES = {"SB3": "stable_baselines3", "SBX": "sbx"}
# For each size: our options, and the others' environments and options.
SIZES = {"2 x 64": ("--policy.width 64 --warmup-steps 96", 8, SMALL), "preset `sb3`": ("--preset sb3", 1, "")}
JOBS = [
    ("2 x 64", 20_000, ["SB3", "SBX", "RLtools"]),
    ("2 x 64", 100_000, ["RLtools"]),
    ("preset `sb3`", 4_000, ["SB3"]),
]
FEWEST_STEPS = 112  # the warm-up, and two collects with their updates
SHORT_EPISODES = "--env-kwargs=max_episode_steps: 4"  # so that the evaluations add little to the start-up


def _seconds_of_ended_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def in_turns(commands: dict[str, list[str]], environment: dict[str, str]) -> dict[str, float]:
    """The CPU time of each."""
    seconds, running = dict.fromkeys(commands, 0.0), {}
    try:
        while waiting := [
            name for name in commands if name not in running or running[name].returncode is None
        ]:
            for name in waiting:
                began = _seconds_of_ended_children()
                if name not in running:
                    running[name] = subprocess.Popen(commands[name], env=environment, start_new_session=True)
                os.killpg(running[name].pid, signal.SIGCONT)
                try:
                    if running[name].wait(2):
                        raise RuntimeError(f"{name} failed")
                except subprocess.TimeoutExpired:
                    os.killpg(running[name].pid, signal.SIGSTOP)
                seconds[name] += _seconds_of_ended_children() - began
    finally:
        for process in running.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return seconds


def time_runs(size: str, steps: int, peers: list[str], folder: str, *flags: str) -> dict[str, float]:
    ours, n_envs, options = SIZES[size]
    out = f"--out={tempfile.mkdtemp(dir=folder)}"
    commands = {
        "ours": [sys.executable, *OURS.format(steps=steps, options=ours).split(), out, *flags],
        "RLtools": [str(Path(sys.prefix, "rltools", "bin", "python")), "-c", RLTOOLS.format(steps=steps)],
        "imports": [sys.executable, "-c", "import os, torch, tianshou; os._exit(0)"],
    }
    for name, library in LIBRARIES.items():
        script = THEIRS.format(library=library, n_envs=n_envs, options=options, steps=steps)
        commands[name] = [sys.executable, "-c", script]
    jax_cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | jax_cache
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Python's is one of the caches
    return in_turns({name: commands[name] for name in ("ours", *peers)}, environment)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        time_runs("2 x 64", 160, ["SB3", "SBX", "RLtools"], folder)
        time_runs("preset `sb3`", 160, [], folder)
        for size, steps, peers in JOBS:
            seconds = time_runs(size, steps, peers, folder)
            ours = seconds.pop("ours")
            ratios = faster({name: theirs / ours for name, theirs in seconds.items()})
            yield Row(f"A whole SAC run on Pendulum, {steps:,} steps, {size}", ours, ratios)
        turns = [time_runs("2 x 64", FEWEST_STEPS, ["imports"], folder, SHORT_EPISODES) for _ in range(7)]
        ours, imports = (statistics.median(turn[name] for turn in turns) for name in ("ours", "imports"))
        longer = f"{ours - imports:.2f} s longer than importing torch and Tianshou"
        yield Row("From the command to the end of the shortest SAC run", ours, longer)
