"""The files of a run, and who may write them."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from tianshou_ext.config.inputs import input_options
from tianshou_ext.config.paths import flattened
from tianshou_ext.errors import InputError, require
from tianshou_ext.storage.files import BEST, CHECKPOINT, CONFIG, REPLAY, UNFINISHED, read_mapping, write_text
from tianshou_ext.storage.migrations import FORMAT_VERSION, migrated_options, migrated_record

EVENTS_SUFFIX = ".tianshou-ext"
# The options that say only how a run is carried out, and those that may change when it goes on.
FREE_OPTIONS = ("progress", "logger", "checkpoint_every", "env_workers", "threads", "device", "backend")
CHANGEABLE = (*FREE_OPTIONS, "eval_every")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / "run.json"
        self.config = self.path / CONFIG
        self.progress = self.path / "progress.csv"
        self.checkpoint = self.path / CHECKPOINT
        self.replay = self.path / REPLAY
        self.best = self.path / BEST
        self.result = self.path / "result.json"
        self.picture = self.path / "value.png"
        self.objects = self.path / "objects.png"
        self._lock: FileLock | None = None
        self._requested: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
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

    def check(self, requested: dict[str, Any], defaults: dict[str, Any] | None = None) -> bool:
        """Raise unless the folder is free or holds the `requested` run, and say whether that is finished.

        An option may be as it was first given, or as the recipe then resolved it. One that the run does not
        record was as in `defaults`. Input files may have any name, as `check_inputs` compares their contents.
        """
        if not self.record.exists():
            self.require_free()
            return False
        record = self.read(self.record, "asked", "resolved", "sha256")
        requested, stored = flattened(as_json(requested)), flattened(record["resolved"])
        asked = flattened(as_json(defaults or {})) | flattened(record["asked"])
        self._require_unedited(asked, stored)
        for name in sorted(requested, key=lambda name: (name != "recipe", name)):
            value, before = requested[name], stored.get(name, asked.get(name))
            grows = name == "steps" and value and before and value > before
            same_file = name == "env" and _same_env_file(value, before)
            is_input = value and name in record["sha256"]
            if not (value == asked.get(name) or grows or same_file or is_input or name in CHANGEABLE):
                self.require_same(name, before, value)
        self.require_known(stored, requested)
        require(self.checkpoint.exists() or not self.result.exists(), f"{self.checkpoint} is missing")
        return self.result.exists() and requested.get("steps") == stored.get("steps")

    def require_known(self, stored: dict[str, Any], known: Container[str]) -> None:
        for name, value in stored.items():
            require(
                name in known,
                f"{self.path} was trained with {name} {value}, which is not an option here: "
                "choose a new --out, and start from its weights with --init",
            )

    def require_same(self, name: str, stored: Any, requested: Any) -> None:
        require(
            stored == requested,
            f"{self.path} holds another run, with {name} {stored} where this has {requested}: "
            "repeat its options to go on with it, or choose a new --out",
        )

    def _require_unedited(self, asked: dict[str, Any], stored: dict[str, Any]) -> None:
        for name, value in flattened(self.saved_config()).items():
            require(
                value in (stored.get(name), asked.get(name))
                or name in ("steps", *CHANGEABLE, *input_options()),
                f"{self.config} was edited, and a run cannot change its {name} from {stored.get(name)} to "
                f"{value}: undo that, or train with it into a new --out",
            )

    def check_inputs(self, requested: dict[str, Any], describe: Callable[[dict], dict]) -> None:
        if not self.record.exists():
            return
        record = self.read(self.record, "asked", "resolved", "sha256")
        now = describe(requested | {"cameras": record["resolved"].get("cameras")})["sha256"]
        for name in sorted(record["sha256"].keys() | now.keys()):
            path = requested.get(name)
            known = path in (None, record["asked"].get(name), record["resolved"].get(name))
            if name in now:
                how = "has changed since" if known else f"is not the --{name} with which"
                same = now[name] == record["sha256"].get(name)
                require(same, f"{path} {how} {self.path} began: choose a new --out")
            else:  # a finished run can do without it
                require(known, f"{path} is no file, and {self.path} began with {record['asked'].get(name)}")

    def require_in_place(self) -> None:
        """Writing on would make the folder again, with a part of the run in it."""
        if not self.record.exists():
            raise FileNotFoundError(f"{self.path} was moved or deleted while its run was writing to it")

    def run_id(self) -> str | None:
        """What ties a checkpoint to this run."""
        self.require_in_place()
        return self.read(self.record).get("id")

    @contextmanager
    def opened(
        self, requested: dict[str, Any], describe: Callable[[dict], dict], defaults: dict[str, Any]
    ) -> Iterator[bool]:
        """A block in which `create` may be called. It is told whether the run is finished already."""
        self._requested, self._describe, self._defaults = as_json(requested), describe, defaults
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
            record = _versioned(self._describe(self._requested | made_here) | {"asked": self._requested})
            record["id"] = _run_id(self._requested, record["sha256"])
        else:
            now, record = self._describe({})["versions"], self.read(self.record, "asked", "versions")
            record["asked"] |= {name: self._requested[name] for name in self._requested.keys() & {"steps"}}
            if now != record["versions"] and now not in record.setdefault("resumed_with", []):
                record["resumed_with"].append(now)
                warnings.warn(f"{self.path} began with other versions: see {self.record.name}", stacklevel=2)
        record["resolved"] = as_json(config)
        # Were the process killed between the two writes, the old config would look edited.
        for file in (self.result, self.config, *self.path.glob(UNFINISHED)):
            file.unlink(missing_ok=True)
        write_text(self.record, json.dumps(record, indent=2) + "\n")
        write_text(
            self.config,
            yaml.safe_dump(_versioned(record["resolved"]), sort_keys=False),
        )

    def _claim(self) -> bool:
        try:
            (lock := FileLock(self.path / ".lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is writing to {self.path}: stop it, or wait for it") from None
        try:
            finished = self.check(self._requested, self._defaults)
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

    def read(self, file: Path, *needed: str) -> dict[str, Any]:
        """One of the run's JSON or YAML files in today's format, with the entries `needed`."""
        contents, damaged = read_mapping(file), f"{file} is damaged, or is not the {file.stem} of a run"
        if contents is None:
            raise InputError(damaged)
        try:
            if file == self.record:
                contents = migrated_record(contents, file, self.saved_config, self._saved_policy)
            elif file == self.config:
                contents = migrated_options(contents, file)
        except (KeyError, TypeError, AttributeError):
            raise InputError(damaged) from None
        require(contents.keys() >= set(needed), damaged)
        return contents

    def _saved_policy(self) -> dict[str, Any]:
        from tianshou_ext.storage.checkpoint import read_checkpoint  # it imports torch

        return read_checkpoint(self.checkpoint) if self.checkpoint.exists() else {}

    def saved_config(self) -> dict[str, Any]:
        """Empty for a checkpoint that lies in no run folder."""
        return self.read(self.config) if self.config.is_file() else {}

    def environment(self) -> tuple[str | None, dict[str, Any]]:
        """The name and arguments of the run's environment, if it had one."""
        config = self.saved_config()
        name, options = config.get("env"), config.get("env_kwargs", {})
        require(isinstance(options, dict), f"{self.config} is damaged: env_kwargs is not a mapping")
        return name and str(name), options


def as_json(options: Any) -> Any:
    """As they come back from a file, where a tuple is a list and a path is text."""
    return json.loads(json.dumps(options, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)))


def _versioned(contents: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION} | contents


def _run_id(requested: dict[str, Any], hashes: dict[str, str]) -> str:
    telling = {name: x for name, x in requested.items() if name not in ("steps", *FREE_OPTIONS)} | hashes
    return hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()[:16]


def _same_env_file(*names: Any) -> bool:
    """As "./mine.py:make" and "mine.py:make" are."""
    return len({Path(str(name)).expanduser().resolve() for name in names}) == 1


def _may_be_same_env(given: str, saved: str) -> bool:
    """Whether both may name one function, as a file, in a module or as the label of the function itself.

    `saved` may be a path from another working folder, so only where that file is found can it be told apart.
    """
    (module, _, function), (saved_module, _, saved_function) = given.rpartition(":"), saved.rpartition(":")
    if function.strip("<>") != saved_function.strip("<>"):
        return False
    if not (module and saved_module):
        return True
    file, saved_file = (
        Path(name if name.endswith(".py") else f"{name.replace('.', '/')}.py").expanduser().resolve()
        for name in (module, saved_module)
    )
    return file == saved_file if file.exists() and saved_file.exists() else file.name == saved_file.name


def checkpoint_of(run: str | os.PathLike[str]) -> Path:
    folder = RunFolder(run)
    return folder.checkpoint if folder.path.is_dir() else folder.path


def folder_of(run: str | os.PathLike[str]) -> RunFolder:
    """`run` is a folder, or a checkpoint in one."""
    path = Path(run).expanduser()
    return RunFolder(path.parent if path.is_file() else path)


def environment_for(run: str | os.PathLike[str], given: str | None) -> tuple[str | None, dict[str, Any]]:
    """The environment `given`, or else that of `run`, a folder or a checkpoint in one."""
    saved, options = folder_of(run).environment()
    require(
        given or not (saved or "").startswith("<"),
        f"{run} was trained on the function {saved}, which a file cannot hold: pass it again as env",
    )
    require(
        given or ":" not in (saved or ""),
        f"{run} was trained on {saved}, and a file may not name code to import: pass --env {saved}",
    )
    return given or saved, options if given is None or _may_be_same_env(given, saved or "") else {}
