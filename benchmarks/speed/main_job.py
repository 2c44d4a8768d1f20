"""The main job on Push-T with its defaults, from the file of demonstrations to the final evaluation.

RECORDINGS names the folder with the files that docs/cloning.md lists.
"""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.learning_runs import DEMONSTRATED, refine
from benchmarks.speed.timing import Row
from benchmarks.speed.whole_run import in_turns


def measure() -> Iterator[Row]:
    if not (recordings := os.environ.get("RECORDINGS")):
        print("main_job: skipped, as RECORDINGS is not set")
        return
    with tempfile.TemporaryDirectory() as folder:
        command = shlex.split(refine("pusht").format(recordings=shlex.quote(recordings)))
        command = [sys.executable, "-m", *command, "--progress=false", f"--out={folder}"]
        (seconds,) = in_turns({"refine": command}, os.environ | {"OMP_NUM_THREADS": "1"}).values()
        result = json.loads(Path(folder, "result.json").read_text("utf-8"))
    job = f"The main job on Push-T: cloning, {DEMONSTRATED['pusht'][1]:,} steps of `refine`, and evaluating"
    yield Row(job, seconds, f"seed 0 succeeds in {result['success']:.2f} of {result['episodes']} episodes")
