"""The options that the families' tiny commands share, and ways to run a command."""

import multiprocessing
import os
import shlex

from tianshou_ext.cli import main

LINE = "--env tests.tasks:Line"
SHORT = "--final-episodes 4 --progress false"
ONLINE = f"{LINE} {SHORT} --eval-episodes 2 --eval-every 150 --batch-size 16 --n-envs 2"
PPO = f"--env tests.tasks:PixelLine {SHORT} --eval-episodes 2 --eval-every 150 --n-envs 2 --steps 260"
SPRITES = "--discovery.steps 60 --discovery.updates 5 --discovery.tile 4"
SPLIT = "--env TianshouExt/Navigation-v0 --steps 60"


def run(command):
    return main(shlex.split(command))


def forked(command, prepare=lambda: None):
    """`command` in a process of its own, which skips the seconds of importing."""

    def child():
        prepare()
        os._exit(run(command))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def exit_status(process):
    process.join(120)
    return process.exitcode
