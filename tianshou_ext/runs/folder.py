"""The files of a run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from tianshou_ext.errors import InputError, require


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.progress = self.path / "progress.csv"
        self.checkpoint = self.path / "policy.pt"
        self.best = self.path / "best.pt"
        self.result = self.path / "result.json"
        self.picture = self.path / "value.png"
        self.objects = self.path / "objects.png"

    def require_free(self) -> None:
        require(self.path.is_dir() or not self.path.exists(), f"{self.path} is a file: --out needs a folder")
        for file in (
            self.config,
            self.progress,
            self.checkpoint,
            self.best,
            self.result,
            self.picture,
            self.objects,
        ):
            require(not file.exists(), f"{self.path} holds another run ({file.name}): choose a new --out")

    def create(self, config: dict[str, Any]) -> None:
        """Claim the folder. Called once all input has been checked, so that bad input leaves nothing."""
        self.require_free()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.config.open("x", encoding="utf-8") as file:
            yaml.safe_dump(config, file, sort_keys=False)

    @contextmanager
    def freed_if_nothing_is_saved(self) -> Iterator[None]:
        """A run that fails before its first checkpoint must not stand in the way of the corrected command."""
        try:
            yield
        except BaseException:
            if not self.checkpoint.exists() and not self.best.exists():
                for file in (
                    self.config,
                    self.progress,
                    self.objects,
                    *self.path.glob(f"events.*.{os.getpid()}.*"),
                ):
                    file.unlink(missing_ok=True)
            raise

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        self.result.write_text(json.dumps(result, indent=2) + "\n")
        return result

    def environment(self) -> tuple[str | None, dict[str, Any]]:
        """The name and arguments of the run's environment, if it had one."""
        if not self.config.is_file():
            return None, {}
        try:
            config = yaml.safe_load(self.config.read_bytes())
            return config["env"] and str(config["env"]), dict(config["env_kwargs"])
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise InputError(f"{self.config} is damaged, or is not the config of a run") from None


def environment_for(run: str | os.PathLike[str], given: str | None) -> tuple[str | None, dict[str, Any]]:
    """The environment `given`, or else that of `run`, a folder or a checkpoint in one."""
    path = Path(run)
    saved, options = RunFolder(path.parent if path.is_file() else path).environment()
    require(
        given or ":" not in (saved or ""),
        f"{run} was trained on {saved}, and a file may not name code to import: pass --env {saved}",
    )
    return given or saved, options if given in (None, saved) else {}
