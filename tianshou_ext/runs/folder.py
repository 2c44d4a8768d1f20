"""The files of a run, and who may write them."""

import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from tianshou_ext.errors import InputError, require
from tianshou_ext.files import UNFINISHED, write_text
from tianshou_ext.runs.options import default_options

EVENTS_SUFFIX = ".tianshou-ext"
# The options that may change when a run goes on.
FREE_OPTIONS = ("progress", "checkpoint_every", "env_workers", "threads", "device")


def flattened(options: dict[str, Any], above: str = "") -> dict[str, Any]:
    """Nested options under their names on the command line, such as `policy.gamma`."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        flat |= flattened(value, f"{above}{name}.") if isinstance(value, dict) else {f"{above}{name}": value}
    return flat


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.record = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.progress = self.path / "progress.csv"
        self.checkpoint = self.path / "policy.pt"
        self.replay = self.path / "replay"
        self.best = self.path / "best.pt"
        self.result = self.path / "result.json"
        self.picture = self.path / "value.png"
        self.objects = self.path / "objects.png"
        self._lock: FileLock | None = None
        self._requested: dict[str, Any] = {}
        self._describe: Callable[[dict[str, Any]], dict[str, Any]] = dict

    # Claiming

    def require_free(self) -> None:
        require(self.path.is_dir() or not self.path.exists(), f"{self.path} is a file: --out needs a folder")
        for file in (
            *self._early_files(),
            self.checkpoint,
            self.replay,
            self.best,
            self.result,
            self.picture,
        ):
            require(not file.exists(), f"{self.path} holds another run ({file.name}): choose a new --out")

    def check(self, requested: dict[str, Any]) -> bool:
        """Raise unless the folder is free or holds the `requested` run, and say whether that is finished.

        An option may be as it was first given, or as the recipe then resolved it.
        """
        if not self.record.exists():
            self.require_free()
            return False
        requested, first = flattened(_as_json(requested)), flattened(self.read(self.record, "asked")["asked"])
        resolved = flattened(self.read(self.config)) if self.config.exists() else first
        defaults = flattened(_as_json(default_options(requested.get("recipe"))))
        for name in sorted(requested.keys() | first.keys(), key=lambda name: (name != "recipe", name)):
            # An option that is newer than the run had its default there.
            value, before = requested.get(name), first.get(name, defaults.get(name))
            grows = name == "steps" and value and before and value > before
            require(
                value in (before, resolved.get(name, defaults.get(name))) or grows or name in FREE_OPTIONS,
                f"{self.path} holds another run, with {name} {before} where this has {value}: "
                "repeat its options to go on with it, or choose a new --out",
            )
        require(self.checkpoint.exists() or not self.result.exists(), f"{self.checkpoint} is missing")
        return self.result.exists() and requested.get("steps") == first.get("steps")

    def check_inputs(self, requested: dict[str, Any], describe: Callable[[dict], dict]) -> None:
        if self.record.exists():
            before = self.read(self.record, "sha256")["sha256"]
            for name, now in describe(requested)["sha256"].items():
                changed = f"{requested[name]} has changed since {self.path} began"
                require(now == before.get(name), f"{changed}: choose a new --out")

    @contextmanager
    def opened(self, requested: dict[str, Any], describe: Callable[[dict], dict]) -> Iterator[bool]:
        """A block in which `create` may be called. It is told whether the run is finished already."""
        self._requested, self._describe = _as_json(requested), describe
        try:
            yield self._claim() if self.record.exists() else self.check(requested)
        except BaseException:
            # A run that fails before it saves anything must not stand in the way of the corrected command.
            if self._lock and not any(file.exists() for file in (self.checkpoint, self.best, self.result)):
                for file in (*self._early_files(), *self.events(), Path(self._lock.lock_file)):
                    with suppress(OSError):
                        file.unlink()
                shutil.rmtree(self.replay, ignore_errors=True)
            raise
        finally:
            if self._lock:
                self._lock.release()
                self._lock = None

    def create(self, config: dict[str, Any]) -> None:
        """Called once all input has been checked, so that bad input leaves nothing."""
        if not self._lock:
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim()
        if not self.record.exists():
            made_here = {name: value for name, value in config.items() if not self._requested.get(name)}
            record = self._describe(self._requested | made_here) | {"asked": self._requested}
        else:
            now, record = self._describe({})["versions"], self.read(self.record, "asked", "versions")
            record["asked"] |= {name: self._requested[name] for name in self._requested.keys() & {"steps"}}
            if now != record["versions"] and now not in record.setdefault("resumed_with", []):
                record["resumed_with"].append(now)
                warnings.warn(f"{self.path} began with other versions: see {self.record.name}", stacklevel=2)
        for file in (self.result, *self.path.glob(UNFINISHED)):
            file.unlink(missing_ok=True)
        write_text(self.record, json.dumps(record, indent=2) + "\n")
        write_text(self.config, yaml.safe_dump(_as_json(config), sort_keys=False))

    def _claim(self) -> bool:
        try:
            (lock := FileLock(self.path / ".lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is writing to {self.path}: stop it, or wait for it") from None
        try:
            finished = self.check(self._requested)
            self.check_inputs(self._requested, self._describe)
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        return finished

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        write_text(self.result, json.dumps(result, indent=2) + "\n")
        return result

    # Reading

    def events(self) -> list[Path]:
        """Our own TensorBoard files, and nobody else's."""
        return list(self.path.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"))

    def _early_files(self) -> tuple[Path, ...]:
        return self.config, self.progress, self.objects, self.record

    @staticmethod
    def read(file: Path, *needed: str) -> dict[str, Any]:
        """One of the run's JSON or YAML files, which must have the entries `needed`."""
        try:
            contents = (json.loads if file.suffix == ".json" else yaml.safe_load)(file.read_bytes())
        except (yaml.YAMLError, ValueError):
            contents = None
        sound = isinstance(contents, dict) and contents.keys() >= set(needed)
        require(sound, f"{file} is damaged, or is not the {file.stem} of a run")
        return contents

    def environment(self) -> tuple[str | None, dict[str, Any]]:
        """The name and arguments of the run's environment, if it had one."""
        config = self.read(self.config) if self.config.is_file() else {}
        name, options = config.get("env"), config.get("env_kwargs", {})
        require(isinstance(options, dict), f"{self.config} is damaged: env_kwargs is not a mapping")
        return name and str(name), options


def _as_json(options: dict[str, Any]) -> dict[str, Any]:
    """As they come back from a file, where a tuple is a list and a path is text."""
    return json.loads(json.dumps(options, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)))


def checkpoint_of(run: str | os.PathLike[str]) -> Path:
    return RunFolder(run).checkpoint if Path(run).is_dir() else Path(run)


def environment_for(run: str | os.PathLike[str], given: str | None) -> tuple[str | None, dict[str, Any]]:
    """The environment `given`, or else that of `run`, a folder or a checkpoint in one."""
    path = Path(run)
    saved, options = RunFolder(path.parent if path.is_file() else path).environment()
    require(
        given or not (saved or "").startswith("<"),
        f"{run} was trained on the function {saved}, which a file cannot hold: pass it again as env",
    )
    require(
        given or ":" not in (saved or ""),
        f"{run} was trained on {saved}, and a file may not name code to import: pass --env {saved}",
    )
    return given or saved, options if given in (None, saved) else {}
