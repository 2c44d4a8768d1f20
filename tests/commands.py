"""A tiny command for each recipe."""

import shlex

from tianshou_ext.cli import main

LINE = "--env tests.tasks:Line"
SHORT = "--final-episodes 4 --progress false"
ONLINE = f"{LINE} {SHORT} --eval-episodes 2 --eval-every 150 --batch-size 16 --n-envs 2"
PPO = f"--env tests.tasks:PixelLine {SHORT} --eval-episodes 2 --eval-every 150 --n-envs 2 --steps 260"
SPRITES = "--discovery.steps 60 --discovery.updates 5 --discovery.tile 4"
SPLIT = "--env TianshouExt/Navigation-v0 --steps 60"
RUNS = {
    "skills": f"skills {LINE} {SHORT} --data data.npz --steps 25 --eval-every 5 --policy.horizon 3",
    "icvf": f"icvf {LINE} {SHORT} --data data.npz --steps 20 --eval-every 5 --batch-size 16",
    "skill-sac": f"skill-sac {ONLINE} --skills skills --steps 300",
    "tdmpc": f"tdmpc {ONLINE} --steps 300 --warmup-updates 6 --policy.action_repeat 3 --prioritized true",
    "skill-tdmpc": f"skill-tdmpc {ONLINE} --skills skills --steps 300 --policy.distill_updates 3 "
    "--icvf icvf --shaping.goal [0.8,1]",
    "ppo": f"ppo {PPO} --rollout-steps 32 --policy.width 16",
    "ocarl": f"ocarl {PPO} --rollout-steps 32 {SPRITES}",
    "rrl": f"rrl {PPO} --rollout-steps 32",
    "smorl": f"smorl {PPO} --rollout-steps 32 {SPRITES}",
    "sac": f"sac {ONLINE} --steps 60 --icvf icvf --shaping.goal [0.8,1]",
    "ddpg": f"ddpg {ONLINE} --steps 60",
    "hiu-sac": f"hiu-sac {ONLINE} {SPLIT}",
    "hiu-ddpg": f"hiu-ddpg {ONLINE} {SPLIT}",
    "mdgps": f"mdgps {ONLINE} {SPLIT} --steps 360 --policy.n_conditions 2 --policy.fit_updates 3",
}


def run(command):
    return main(shlex.split(command))
