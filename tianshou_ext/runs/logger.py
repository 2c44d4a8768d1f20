"""`progress.csv`, TensorBoard events and the progress bar."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.logger import CSVOutputFormat, KVWriter, Logger
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tianshou.utils import LazyLogger, WandbLogger
from tqdm import tqdm

from tianshou_ext.errors import InputError, import_extra
from tianshou_ext.runs.folder import EVENTS_SUFFIX, RunFolder


class _Events(KVWriter):
    """TensorBoard's file, under a name that tells it from a user's own.

    `SummaryWriter` would write from a thread, whose failure prints a traceback.
    """

    def __init__(self, folder: RunFolder) -> None:
        path = folder.path / f"events.out.tfevents.{time.time():010.0f}.{os.getpid()}{EVENTS_SUFFIX}"
        self._records = RecordWriter(path.open("wb"))
        self._add(file_version="brain.Event:2")

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        shown = [name for name in key_values if "tensorboard" not in key_excluded[name]]
        values = [Summary.Value(tag=name, simple_value=key_values[name]) for name in shown]
        self._add(step=step, summary=Summary(value=values))

    def _add(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def close(self) -> None:
        self._records.close()


class _Wandb(KVWriter):
    """A run of Weights & Biases, as Tianshou's logger starts it."""

    def __init__(self, folder: RunFolder) -> None:
        wandb, path = import_extra("wandb", "wandb"), str(folder.path)
        try:
            self._logger = WandbLogger(name=path, config=folder.read(folder.config), log_dir=path)
        except wandb.Error as error:
            raise InputError(f"Weights & Biases cannot start: {' '.join(str(error).split())}") from None

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        self._logger.wandb_run.log(dict(key_values), step=step)

    def close(self) -> None:
        self._logger.finalize()


class RunLogger(LazyLogger):
    """A Tianshou logger in front of Stable-Baselines3's. Losses are averaged from one row to the next.

    `unit` names the budget's steps, "env_steps" or "updates", and is the x axis of everything logged.
    A bar is shown if there is a `total`. The files are written anew from a `saved` state. With `wandb`, the
    rows also go to Weights & Biases.
    """

    def __init__(
        self,
        folder: RunFolder,
        unit: str,
        total: int | None = None,
        saved: dict[str, Any] | None = None,
        wandb: bool = False,
    ) -> None:
        super().__init__()
        saved = saved or {"rows": [], "values": {}, "counts": {}}
        self._folder, self.unit, self._rows = folder, unit, list[dict[str, float]]()
        for file in folder.events():
            file.unlink()
        remote = [_Wandb(folder)] if wandb else []
        with self._naming_the_folder():
            self._log = Logger(
                str(folder.path), [CSVOutputFormat(str(folder.progress)), _Events(folder), *remote]
            )
        self._bar = tqdm(
            desc=folder.path.name,
            total=total,
            unit=" " + unit.replace("_", " "),
            initial=saved["rows"][-1][unit] if saved["rows"] else 0,
            disable=total is None,
            mininterval=0.5 if sys.stderr.isatty() else 20,
            maxinterval=60,
            smoothing=0.05,
        )
        self._shown: dict[str, str] = {}
        for row in saved["rows"]:
            self._record_all(row)
            self.write_row(row[unit])
        self._record_all(saved["values"])
        self._log.name_to_count.update(saved["counts"])

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows, "values": self._log.name_to_value, "counts": self._log.name_to_count}

    def log_update_data(self, log_data: dict[str, Any], step: int) -> None:
        for name, value in log_data.items():
            if name in ("train_time", "smoothed_loss"):  # the trainer's own
                continue
            if isinstance(value, dict):
                self.log_update_data(value, step)
            elif isinstance(value, float):
                self._log.record_mean(f"update/{name}", value)

    def record(self, group: str, values: dict[str, float]) -> None:
        self._record_all({f"{group}/{name}": value for name, value in values.items()})
        name = next((name for name in ("success", "return", "loss") if name in values), None)
        if name:
            self._shown[f"{group} {name}"] = f"{values[name]:.2f}"

    def _record_all(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._log.record(name, value)

    def write_row(self, step: int) -> None:
        self._log.record(self.unit, step, exclude="tensorboard")
        self._rows.append(dict(self._log.name_to_value))
        self._folder.require_in_place()
        with self._naming_the_folder():
            self._log.dump(step)
        self._bar.set_postfix(self._shown, refresh=False)

    def advance(self, step: int) -> None:
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        self._bar.close()
        with self._naming_the_folder():
            self._log.close()

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"cannot write the logs in {self._folder.path}: {error.strerror or error}"
            ) from error
