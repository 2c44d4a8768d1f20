"""A whole Pendulum run of SAC, start-up included, beside Stable-Baselines3's at equal settings.

The processes take turns of two seconds. The compiler's cache starts empty.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from benchmarks.timing import Row, faster

STEPS = 20_000
THEIRS = f"from stable_baselines3 import SAC; SAC('MlpPolicy', 'Pendulum-v1', seed=0).learn({STEPS})"
# Stable-Baselines3 makes no evaluation and no checkpoint, and we make as few as a run can.
OURS = (
    f"-m tianshou_ext train sac --preset sb3 --env Pendulum-v1 --steps {STEPS} --eval-every {STEPS} "
    "--eval-episodes 1 --final-episodes 1 --progress false"
)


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


def measure() -> list[Row]:
    job = f"A whole SAC run on Pendulum, {STEPS:,} steps, preset `sb3`"
    with tempfile.TemporaryDirectory() as folder:
        ours = [sys.executable, *OURS.split()]
        commands = {
            job: [*ours, f"--out={folder}/plain"],
            "the same, compiled": [*ours, f"--out={folder}/compiled", "--policy.compile=true"],
            "SB3": [sys.executable, "-c", THEIRS],
        }
        seconds = in_turns(commands, os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": folder})
    theirs = seconds.pop("SB3")
    return [Row(name, time, faster({"SB3": theirs / time})) for name, time in seconds.items()]
