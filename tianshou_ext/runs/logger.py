"""`progress.csv`, TensorBoard events and the progress bar."""

import sys
from typing import Any

from stable_baselines3.common.logger import CSVOutputFormat, Logger, TensorBoardOutputFormat
from tianshou.utils import LazyLogger
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from tianshou_ext.runs.folder import EVENTS_SUFFIX, RunFolder


class _Events(TensorBoardOutputFormat):
    """With a file name that tells ours from those of a user's own writer."""

    def __init__(self, folder: RunFolder) -> None:
        self.writer = SummaryWriter(str(folder.path), filename_suffix=EVENTS_SUFFIX)
        self._is_closed = False


class RunLogger(LazyLogger):
    """A Tianshou logger in front of Stable-Baselines3's. Losses are averaged from one row to the next.

    `unit` names the budget's steps, "env_steps" or "updates", and is the x axis of everything logged.
    A bar is shown if there is a `total`. The files are written anew from a `saved` state.
    """

    def __init__(
        self, folder: RunFolder, unit: str, total: int | None = None, saved: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        saved = saved or {"rows": [], "values": {}, "counts": {}}
        self.unit, self._rows = unit, list[dict[str, float]]()
        for file in folder.events():
            file.unlink()
        self._log = Logger(str(folder.path), [CSVOutputFormat(str(folder.progress)), _Events(folder)])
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
        self._log.dump(step)
        self._bar.set_postfix(self._shown, refresh=False)

    def advance(self, step: int) -> None:
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        self._bar.close()
        self._log.close()
