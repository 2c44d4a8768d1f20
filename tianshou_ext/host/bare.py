"""A trainer's epochs without its progress bar, averages and timings, which cost as much as a small update."""

from collections.abc import Callable, Iterator
from typing import Any


def bare_epochs(trainer: Any, training_step: Callable[[], Any], steps: int, logger: Any) -> Iterator[Any]:
    """Epochs of `steps` training steps, without end. Only the updates' statistics reach `logger`."""

    def log(stats: Any) -> None:
        if logger is not None:
            logger.log_update_data(vars(stats), 0)

    trainer._update_moving_avg_stats_and_log_update_data = log
    return iter(training_step, None) if steps == 1 else _repeated(training_step, steps)


def _repeated(training_step: Callable[[], Any], steps: int) -> Iterator[None]:
    while True:
        for _ in range(steps):
            training_step()
        yield
