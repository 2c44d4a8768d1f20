"""Every learning run behind the docs. Finished runs are skipped, and others resume.

python -m benchmarks.learning_runs [--workers N] [--recordings DIR] [PATTERN ...]

A pattern is such as 'maze/*' or 'control/cup-0'. DIR holds the files that docs/cloning.md lists.
"""

import argparse
import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

from benchmarks.tasks.kitchen import OTHER_TASKS, TASKS

ROOT = Path("runs/results")
# stable_baselines/gail/dataset/expert_pendulum.npz of hill-a/stable-baselines; see docs/benchmarks.md.
PENDULUM_DATA = os.environ.get("PENDULUM_DATA")
# A folder with the first 12 episodes of YifanTian07/G1-policy-train; see docs/benchmarks.md.
G1_DATA = os.environ.get("G1_DATA")

TRAIN = "tianshou_ext train"
CONTROL = f"{TRAIN} tdmpc --steps 60000 --eval-episodes 2 --final-episodes 10 --env shimmy:dm_control"
RUNNERS = ("walker-walk", "walker-run", "cheetah-run", "quadruped-walk")
RUNNING = "--policy.action_repeat 2 --steps 100000 --eval-every 20000"

MAZE_DATA = "--env TianshouExt/Maze-v0 --data {dir}/trips-{seed}/data.npz"
# The other learners over skills begin with what the demo has made.
DEMO_SEEDS, DEMO = range(5, 10), "{dir}/demo-{seed}"
MAZE = f"--skills {DEMO}/skills --steps 100000 --eval-every 10000 --stop-return 0.9"
ICVF = f"--icvf {DEMO}/icvf"
SHAPED = f"{MAZE} {ICVF}"
TRIPS = f"--data {DEMO}/demonstrations.npz --replay-data false"
RUN_ON = f"--skills {DEMO}/skills {ICVF} {TRIPS} --steps 150000 --eval-every 50000"
DOT = "--env benchmarks.tasks.dot:make --batch-size 64"
SHORT_SKILLS = "--policy.skill_length 3 --policy.decoding open --steps 1000"
PIXEL_PLANNER = "--steps 12000 --eval-episodes 10 --policy.latent_size 32 --policy.distill_updates 100"
HUNTER = "--env TianshouExt/Hunter-v0"
BABYAI = "--env benchmarks.tasks.babyai:make --steps 100000"
FREE_ERRAND = "--env benchmarks.tasks.free_errand:make --steps 150000"
CRAFTER = (
    "--env benchmarks.tasks.crafter_world:make --env-kwargs 'out: {out}' --policy.tile 7 --steps 300000 "
    "--eval-every 300000 --eval-episodes 1 --final-episodes 50"
)
NAVIGATION = "--env TianshouExt/Navigation-v0 --final-episodes 200"
REACHER = "--env benchmarks.tasks.reacher:make --steps 10000 --final-episodes 100"
PUSHER = "--env TianshouExt/Pusher-v0 --final-episodes 100"
PUSHER_AXIS = "--env benchmarks.tasks.pusher:make --final-episodes 100"
FROM_A_COST = "--env Reacher-v5 --steps 30000 --eval-every 5000 --eval-episodes 20 --final-episodes 100"
PEG = "--env TianshouExt/PegInsertion-v0 --steps 32000 --eval-every 800 --final-episodes 100"
PEG_METHODS = {"mdgps": "mdgps", "controller": "mdgps --policy.reference controller", "sac": "sac"}
CHEETAH = "--env HalfCheetah-v5 --steps 50000 --eval-every 10000"
ARMS = ("pick-place", "push", "peg-insert-side")
ALIKE = ("pick-place", "reach")  # with the same scene, starts and goals
ARM = "--config examples/robot_arm_{}.yaml --data {{dir}}/{}-demos-{{seed}}/data.npz"
ARM_SAC = "--env examples.robot_arm:make --steps 100000 --eval-every 20000"
G1 = f"benchmarks.scores.g1 {shlex.quote(G1_DATA or '')}"
PRECISE = (
    "--policy.beta 1e-5 --policy.skill_size 64 --policy.width 256 --policy.decoder_depth 1 "
    "--policy.prior_depth 1 --policy.norm none --policy.normalize_obs false --policy.input_noise 0 "
    "--policy.normalize_actions false --policy.decoded_steps null --policy.posterior_sees_start false "
    "--policy.posterior_sees_obs true --steps 5000"
)
KITCHEN = "'tasks_to_complete: [microwave, kettle, light switch, slide cabinet]'"
PLAY = "--data {recordings}/kitchen_mixed_human.npz"
NO_PLAY = "--env FrankaKitchen-v1 --final-episodes 1"
PLAY_SKILLS = "--skills {dir}/skills-{seed} --steps 50000 --eval-every 50000 --eval-episodes 1"
LONGER = PLAY_SKILLS.replace("--steps 50000", "--steps 100000")
# The skills without one of their parts.
ABLATIONS = {"gaussian": "prior_components 1", "uncorrected": "correction 0", "unhidden": "progress_noise 0"}
PLAIN_MODEL = "--policy.latent_model plain --policy.td_lambda 0 --policy.actor_steps null"
PRETRAINED = f"{PLAY_SKILLS} {PLAY} --replay-data false"
# Tasks with demonstrations of their own: the environment and the data, and the budget.
DEMONSTRATED = {
    "pusht": ("--env examples.pusht:make --data {recordings}/pusht_human_sparse80.npz", 30_000),
    "square": ("--env benchmarks.tasks.square:make --data {recordings}/robomimic_square_ph.npz", 30_000),
    "quarter": ("--env benchmarks.tasks.square:make --data {dir}/quarter-data-0/data.npz", 100_000),
    "door": ("--env AdroitHandDoorSparse-v1 --data {recordings}/adroit_door_human.npz", 20_000),
    "relocate": (
        "--env AdroitHandRelocateSparse-v1 --env-kwargs 'max_episode_steps: 450' "
        "--data {recordings}/adroit_relocate_human.npz",
        200_000,
    ),
    "kitchen": (
        f"--env FrankaKitchen-v1 --env-kwargs {KITCHEN} --data {{recordings}}/kitchen_complete_human.npz",
        20_000,
    ),
    "car": ("--env benchmarks.tasks.variants:mountain_car --data {recordings}/mountaincar_human.npz", 20_000),
    "fetch": ("--env FetchPickAndPlace-v4 --data {dir}/fetch-demos-{seed}/data.npz", 30_000),
    **{
        task: (
            f"--env examples.robot_arm:make --env-kwargs 'task: {task}' "
            f"--data {ROOT}/arm/{task}-demos-{{seed}}/data.npz",
            50_000,
        )
        for task in ARMS
    },
}
# Tasks that are only cloned.
CLONED = {
    "pendulum": "--env Pendulum-v1 --data {recordings}/sb_expert_pendulum.npz",
    "blind": "--env benchmarks.tasks.variants:blind_pendulum --data {dir}/blind-data-0/data.npz",
    "cartpole": "--env CartPole-v1 --data {recordings}/imitation_cartpole.npz",
}
# What is refined with no environment. The first three are of mixed quality, and IQL learns from them too.
# By default the others would give their clone, so their critics are made to choose.
LOGS = {
    "pendulum": "{dir}/pendulum-logs-0/data.npz",
    "maze": "{dir}/maze-logs-0/data.npz",
    "mixed": PLAY.removeprefix("--data "),
    **{
        task: f"{DEMONSTRATED[task][0].split()[-1]} --samples 12"
        for task in ("pusht", "square", "door", "relocate", "kitchen", "car")
    },
}
# What is trained both with and without bfloat16.
WIDE = {
    **{task: f"bc {DEMONSTRATED[task][0]} --final-episodes 100" for task in ("pusht", "square", "door")},
    "cheetah": "sac --env HalfCheetah-v5 --steps 30000 --eval-every 30000 --eval-episodes 1 "
    "--final-episodes 10 --policy.width 256 --batch-size 256",
}
PUSHT_CLONE = f"--env examples.pusht:make --bc {ROOT}/cloning/pusht-refine-{{seed}}/bc"
PROBE = "benchmarks.scores.encoder_probe --data {recordings}/pusht_human_sparse80.npz"
CAMERA = "--env benchmarks.tasks.pusht_camera:make --data {dir}/videos-0"
# The end of an episode would tell the learner of its success.
UNPAID = "--env-kwargs 'ends_on_success: false' --policy.learned_reward"


def kitchen(recipe: str, options: str, tasks: tuple[str, ...] = TASKS) -> str:
    arguments = f"'{{{{tasks: [{', '.join(tasks)}], log: {{out}}/tasks.csv}}}}'"
    env = f"--env benchmarks.tasks.kitchen:make --env-kwargs {arguments}"
    return f"{TRAIN} {recipe} {env} --final-episodes 20 {options}"


def refine(task: str) -> str:
    inputs, steps = DEMONSTRATED[task]
    return f"{TRAIN} refine {inputs} --steps {steps}"


# In each stage, by name: the seeds and the command. {dir} is the folder of its group, and {out} its own.
# A stage reads what earlier ones wrote.
STAGES = [
    {
        "maze/trips": (range(5), "benchmarks.tasks.maze_trips"),
        "maze/demo": (range(5, 15), "tianshou_ext demo"),
        "cloning/fetch-demos": (range(3), "benchmarks.tasks.fetch_demos"),
        "cloning/quarter-data": (
            range(1),
            "benchmarks.tasks.variants --data {recordings}/robomimic_square_ph.npz --every 4",
        ),
        "cloning/blind-data": (
            range(1),
            "benchmarks.tasks.variants --data {recordings}/sb_expert_pendulum.npz --columns 2",
        ),
        "robot/videos": (
            range(1),
            "benchmarks.tasks.pusht_camera --data {recordings}/pusht_human_sparse80.npz",
        ),
        "tasks/arms": (range(3), "benchmarks.scores.several_tasks"),
        "offline/maze-logs": (range(1), "benchmarks.tasks.logs maze"),
        "offline/pendulum-logs": (
            range(1),
            "benchmarks.tasks.logs pendulum --expert {recordings}/sb_expert_pendulum.npz",
        ),
        "pixels/trips": (range(1), "benchmarks.tasks.dot"),
        **{f"arm/{task}-demos": (range(3), f"examples.robot_arm {task}") for task in ARMS},
    },
    {
        "maze/icvf": (range(5), f"{TRAIN} icvf {MAZE_DATA}"),
        **{
            f"arm/{task}-prior": (
                range(3),
                f"{TRAIN} skills {ARM.format('skills', task)} --env-kwargs 'task: {task}'",
            )
            for task in ARMS
        },
        "kitchen/skills": (range(3), kitchen("skills", PLAY)),
        **{
            f"kitchen/{name}": (range(3), f"{TRAIN} skills {PLAY} {NO_PLAY} --policy.{option}")
            for name, option in ABLATIONS.items()
        },
        "pendulum/skills": (
            range(3),
            f"{TRAIN} skills --env Pendulum-v1 --data {shlex.quote(PENDULUM_DATA or '')}",
        ),
        "pixels/skills": (
            range(1),
            f"{TRAIN} skills {DOT} --data {{dir}}/trips-{{seed}}/data.npz {SHORT_SKILLS}",
        ),
    },
    {
        **{f"cloning/{task}-refine": (range(3), refine(task)) for task in DEMONSTRATED},
        **{
            f"cloning/{task}-plain": (range(3), f"benchmarks.baselines.plain_clone {inputs}")
            for task, inputs in ({task: x for task, (x, _) in DEMONSTRATED.items()} | CLONED).items()
        },
        **{
            f"cloning/{task}-bc": (range(3), f"{TRAIN} bc {inputs} --final-episodes 100")
            for task, inputs in CLONED.items()
        },
        **{
            f"offline/{task}": (range(3), f"benchmarks.scores.offline {task} --data {data}")
            for task, data in LOGS.items()
        },
        # Seeds 0 to 3 were used to choose the encoder's defaults.
        "robot/keypoints": (range(4, 7), f"{TRAIN} refine {CAMERA} --steps 60000"),
        "loop/pick-cube": (range(3), "benchmarks.scores.robot_loop"),
        "robot/objects": (range(4, 7), f"{TRAIN} bc {CAMERA} --encoder objects --final-episodes 100"),
        "maze/discounted-negative": (DEMO_SEEDS, f"{TRAIN} skill-sac {SHAPED} --shaping.discounted true"),
        "maze/discounted-positive": (
            DEMO_SEEDS,
            f"{TRAIN} skill-sac {SHAPED} --shaping.discounted true --shaping.zero_at far",
        ),
        "maze/sac": (range(2), "benchmarks.baselines.sb3_sac --steps 300000"),
        "maze/sac-short": (range(2, 5), "benchmarks.baselines.sb3_sac --steps 100000"),
        "maze/sac-icvf": (
            range(5),
            "benchmarks.baselines.sb3_sac --steps 100000 --eval-every 25000 --icvf {dir}/icvf-{seed}",
        ),
        "maze/skill-tdmpc": (DEMO_SEEDS, f"{TRAIN} skill-tdmpc {MAZE} {TRIPS}"),
        "maze/run-on": (range(5, 8), f"{TRAIN} skill-tdmpc {RUN_ON}"),
        "maze/skill-sac-icvf": (DEMO_SEEDS, f"{TRAIN} skill-sac {SHAPED}"),
        "maze/skill-sac": (range(5, 15), f"{TRAIN} skill-sac {MAZE}"),
        "kitchen/bc": (range(3), kitchen("bc", PLAY)),
        "kitchen/refine": (range(3), kitchen("refine", f"{PLAY} --steps 50000")),
        "kitchen/skill-sac": (range(3), kitchen("skill-sac", PLAY_SKILLS)),
        **{
            f"kitchen/{name}-shares": (
                range(3),
                f"benchmarks.scores.kitchen_prior {{dir}}/{name}-{{seed}} {PLAY}",
            )
            for name in ("skills", *ABLATIONS)
        },
        "kitchen/unhidden-sac": (
            range(3),
            kitchen("skill-sac", PLAY_SKILLS.replace("/skills-", "/unhidden-")),
        ),
        "kitchen/longer": (range(3), kitchen("skill-sac", LONGER)),
        "kitchen/skill-tdmpc": (range(3), kitchen("skill-tdmpc", PLAY_SKILLS)),
        "kitchen/pretrained": (range(3), kitchen("skill-tdmpc", PRETRAINED)),
        "kitchen/searching": (
            range(3),
            kitchen("skill-tdmpc", f"{PRETRAINED} --policy.samples 48 --policy.exploration 0.7"),
        ),
        "kitchen/plain-model": (range(3), kitchen("skill-tdmpc", f"{PRETRAINED} {PLAIN_MODEL}")),
        "kitchen/cabinets": (range(3), kitchen("skill-sac", LONGER, OTHER_TASKS["cabinets"])),
        "kitchen/kettle-first": (range(3), kitchen("skill-sac", LONGER, OTHER_TASKS["kettle-first"])),
        "kitchen/back-wall": (range(3), kitchen("skill-sac", LONGER, OTHER_TASKS["back-wall"])),
        "kitchen/brief-back-wall": (range(3), kitchen("skill-sac", PLAY_SKILLS, OTHER_TASKS["back-wall"])),
        "pendulum/skill-sac": (range(3), f"{TRAIN} skill-sac --skills {{dir}}/skills-{{seed}} --steps 30000"),
        "control/pendulum": (range(3), f"{TRAIN} tdmpc --env Pendulum-v1 --steps 10000"),
        "control/cartpole": (range(3), f"{CONTROL}/cartpole-swingup-v0 --policy.action_repeat 8"),
        "control/cup": (range(3), f"{CONTROL}/ball_in_cup-catch-v0 --policy.action_repeat 4"),
        **{f"control/{task}": (range(3), f"{CONTROL}/{task}-v0 {RUNNING}") for task in RUNNERS},
        "pixels/tdmpc": (range(1), f"{TRAIN} tdmpc {DOT} --steps 6000"),
        "pixels/skill-tdmpc": (
            range(1),
            f"{TRAIN} skill-tdmpc {DOT} --skills {{dir}}/skills-{{seed}} {PIXEL_PLANNER}",
        ),
        **{
            f"discovery/{scene}": (range(3), f"benchmarks.scores.discovery {scene}")
            for scene in ("hunter", "noisy", "minigrid")
        },
        **{
            f"discovery/{scene}": (range(3), f"benchmarks.scores.free_discovery {scene}")
            for scene in ("pusht", "errand")
        },
        **{f"hunter/{name}": (range(3), f"{TRAIN} {name} {HUNTER}") for name in ("rrl", "ppo", "smorl")},
        # Seeds 0 to 3 chose its defaults and the preset.
        "hunter/ocarl": (range(4, 7), f"{TRAIN} ocarl {HUNTER} --preset hunter"),
        **{
            f"hunter/{name}-bonus": (range(4, 7), f"{TRAIN} {name} {HUNTER} --policy.ent_coef 0.05")
            for name in ("rrl", "smorl", "ppo")
        },
        "babyai/ocarl": (range(1), f"{TRAIN} ocarl {BABYAI} --preset hunter"),
        "babyai/ppo": (range(1), f"{TRAIN} ppo {BABYAI}"),
        **{
            f"navigation/{name}": (range(3), f"{TRAIN} {name} {NAVIGATION}")
            for name in ("hiu-sac", "hiu-ddpg")
        },
        **{f"reacher/{name}": (range(3), f"{TRAIN} {name} {REACHER}") for name in ("hiu-sac", "sac")},
        **{
            f"reacher/sac-{axis}": (range(3), f"{TRAIN} sac {REACHER} --env-kwargs 'subtask: {number}'")
            for number, axis in enumerate("xy")
        },
        **{f"pusher/{name}": (range(3), f"{TRAIN} {name} {PUSHER}") for name in ("hiu-sac", "sac")},
        "pusher/compound-only": (range(3), f"{TRAIN} hiu-sac {PUSHER} --policy.subtasks.head_episodes 0"),
        **{
            f"pusher/sac-{axis}": (range(3), f"{TRAIN} sac {PUSHER_AXIS} --env-kwargs 'subtask: {number}'")
            for number, axis in enumerate("xy")
        },
        **{
            f"plain/{name}": (range(3), f"{TRAIN} {name} --env Pendulum-v1 --steps 10000")
            for name in ("sac", "ddpg")
        },
        **{f"gps/{name}": (range(3), f"{TRAIN} {name} {FROM_A_COST}") for name in ("mdgps", "sac")},
        **{
            f"peg/{name}": (range(3), f"{TRAIN} {method} {PEG} --eval-episodes 20")
            for name, method in PEG_METHODS.items()
        },
        **{
            f"arm/{task}-skill-sac": (
                range(3),
                f"{TRAIN} skill-sac {ARM.format('sac', task)} --skills {{dir}}/{task}-prior-{{seed}}",
            )
            for task in ARMS
        },
        **{
            f"arm/{task}-sac": (range(3), f"{TRAIN} sac {ARM_SAC} --env-kwargs 'task: {task}'")
            for task in ARMS
        },
        "report/left-out": (range(3), "benchmarks.scores.left_out"),
        "g1/default": (range(3), G1),
        "g1/precise": (range(3), f"{G1} {PRECISE}"),
        "cheetah/sac": (range(3), f"{TRAIN} sac {CHEETAH} --eval-episodes 3 --final-episodes 10"),
        **{
            f"precision/{task}-{name}": (range(3), f"{module} train {command}")
            for task, command in WIDE.items()
            for name, module in (("bfloat16", "tianshou_ext"), ("float32", "benchmarks.float32"))
        },
        "precision/refine-bfloat16": (range(3), refine("pusht")),
        "cheetah/sb3": (range(3), "benchmarks.baselines.sb3_cheetah"),
        "hunter/yardsticks": (range(1), "benchmarks.baselines.hunter_yardsticks"),
        **{f"free-errand/{name}": (range(3), f"{TRAIN} {name} {FREE_ERRAND}") for name in ("smorl", "ppo")},
        "crafter/ocarl": (range(2), f"{TRAIN} ocarl {CRAFTER} --preset hunter"),
        "crafter/ppo": (range(2), f"{TRAIN} ppo {CRAFTER}"),
        "crafter/ocarl-small-bonus": (range(2), f"{TRAIN} ocarl {CRAFTER}"),
        "discovery/crafter": (range(2, 5), "benchmarks.scores.discovery crafter --tile 7"),
        "discovery/crafter-plain": (
            range(2, 5),
            "benchmarks.scores.discovery crafter --tile 7 --method sprites",
        ),
        "crafter/random": (range(2), "benchmarks.tasks.crafter_world"),
        "errand/smorl": (range(3), f"{TRAIN} smorl --env benchmarks.tasks.errand:make --steps 80000"),
    },
    {
        **{
            f"cloning/{task}-bc": (range(3), f"benchmarks.scores.clone {{dir}}/{task}-refine-{{seed}}")
            for task in DEMONSTRATED
        },
        "cloning/door-longer": (
            range(3),
            f"{TRAIN} refine --bc {{dir}}/door-refine-{{seed}}/bc --steps 100000",
        ),
        **{
            f"offline/{task}-iql": (range(3), f"benchmarks.baselines.iql {task} {{dir}}/{task}-{{seed}}")
            for task in list(LOGS)[:3]
        },
        "robot/keypoints-bc": (range(4, 7), "benchmarks.scores.clone {dir}/keypoints-{seed}"),
        "robot/probe-resnet": (range(1), f"{PROBE} microsoft/resnet-50"),
        "robot/probe-keypoints": (range(4, 5), f"{PROBE} {{dir}}/keypoints-{{seed}}/bc"),
        "robot/one": (range(3), f"{TRAIN} refine {PUSHT_CLONE} --steps 30000 --robot"),
        "robot/detector": (range(3), f"{TRAIN} refine {PUSHT_CLONE} --steps 50000 {UNPAID}"),
    },
]


def run(name: str, seed: int, command: str, recordings: str | None) -> None:
    out = ROOT / f"{name}-{seed}"
    if any((out / last).exists() for last in ("result.json", "data.npz", "demo.png", "meta")):
        return
    if (group := name.split("/")[0]) in ("pendulum", "g1") and not os.environ.get(f"{group.upper()}_DATA"):
        print(f"{out}: skipped, as {group.upper()}_DATA is not set")
        return
    if ("{recordings}" in command or group in ("cloning", "offline", "robot", "kitchen")) and not recordings:
        print(f"{out}: skipped, as --recordings is not given")
        return
    command = command.format(dir=out.parent, out=out, seed=seed, recordings=shlex.quote(recordings or ""))
    arguments = [*shlex.split(command), "--seed", str(seed), "--out", str(out)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MUJOCO_GL": "disable"}
    with Popen([sys.executable, "-m", *arguments], stdout=PIPE, stderr=STDOUT, env=environment) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{out} failed:\n{output[-2000:]}")
    if (out / "result.json").exists():  # Linux counts in kilobytes
        used = {
            "peak_gigabytes": usage.ru_maxrss / 1e6,
            "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
        }
        (out / "usage.json").write_text(json.dumps(used))
    print(f"{out}: done", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--recordings", metavar="DIR")
    args = parser.parse_args()
    for stage in STAGES:
        with ThreadPoolExecutor(args.workers) as pool:
            jobs = [
                pool.submit(run, name, seed, command, args.recordings)
                for name, (seeds, command) in stage.items()
                for seed in seeds
                if any(fnmatch(f"{name}-{seed}", pattern) for pattern in args.patterns)
            ]
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main()
