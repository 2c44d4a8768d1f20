"""All of training as one checkpoint: the policy's file, which names that of its training and the replay's."""

from pathlib import Path
from typing import Any

from tianshou.data import Collector, ReplayBuffer
from tianshou.env import VectorEnvNormObs

from tianshou_ext.core.policy import Learner
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.resume.collection import Collection
from tianshou_ext.runs.resume.generators import generator_states, set_generator_states
from tianshou_ext.runs.resume.replay import ReplayFiles
from tianshou_ext.storage.checkpoint import read_with_training, shapes_of, write_checkpoint
from tianshou_ext.storage.files import UNFINISHED
from tianshou_ext.storage.plain import from_plain, to_plain


class TrainingState:
    """Saves and restores `policy` with its `source`: a collector, or the buffer of an offline run.

    Both happen between one cycle of collecting and updating and the next.
    """

    def __init__(self, folder: RunFolder, policy: Learner, source: Collector | ReplayBuffer) -> None:
        self.folder, self.path, self.policy = folder, folder.checkpoint, policy
        self.collection = Collection(source) if isinstance(source, Collector) else None
        self.buffer = source.buffer if self.collection else source
        self.replay = ReplayFiles(folder.replay, self.buffer) if self.collection else None
        self._collected = self._saves = 0
        self._saved: dict[str, Any] = {}

    def save(self, step: int, progress: dict[str, Any]) -> None:
        """`progress` is the caller's own, and `load` returns it."""
        if any(parameter.isnan().any() for parameter in self.policy.parameters()):
            raise FloatingPointError("the weights became NaN: lower the learning rates")
        scheduler = self.policy.lr_scheduler
        training: dict[str, Any] = {"run": self.folder.run_id(), "progress": progress}
        training["scheduler"] = scheduler and scheduler.state_dict()
        training["generators"] = generator_states(self.buffer, self.policy.n_updates.device)
        if self.collection and self.replay:
            before, self._collected = self._collected, self.collection.collector.collect_step
            training["collection"] = self.collection.state()
            training["replay"] = self.replay.save(step, self._collected - before)
        # Until the policy's file names the new one, a kill must leave the old one in place.
        self._saves += 1
        file = self.folder.replay / f"training_{self._saves}.pt"
        checksum = write_checkpoint(file, self.policy.recordings() | {"training": to_plain(training)})
        named = {"name": file.name, "checksum": checksum, "count": self._saves}
        write_checkpoint(self.path, self._contents() | {"training_file": named})
        for other in {*self.folder.replay.glob("training_*.pt"), *self.folder.replay.glob(UNFINISHED)} - {
            file
        }:
            other.unlink()
        if self.replay:
            self.replay.prune()

    def save_policy(self, path: Path) -> None:
        write_checkpoint(path, self._contents())

    def _contents(self) -> dict[str, Any]:
        layers = self.collection.layers if self.collection else []
        return self.policy.checkpoint_state() | {
            "scaled_outside": any(isinstance(x, VectorEnvNormObs) for x in layers)
        }

    def load(self) -> dict[str, Any] | None:
        """Restore the policy and the replay, if there is a checkpoint. If it is refused, nothing changes."""
        if not self.path.exists():
            return None
        contents = read_with_training(self.path)
        try:
            self._check(contents, saved := from_plain(contents.get("training")))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.path} is not the checkpoint of a run: {error!r}") from None
        self.policy.restore(contents)
        if saved["scheduler"]:
            self.policy.lr_scheduler.load_state_dict(saved["scheduler"])
        if self.replay:
            self.replay.load(saved["replay"])
        self._saved, self._saves = saved, contents.get("training_file", {}).get("count", 0)
        return saved["progress"]

    def rewind(self) -> None:
        """After `load`, and after any reset of the collector: restore the episodes and the generators."""
        saved, self._saved = self._saved, {}
        if saved and self.collection and self.replay:
            if not self.collection.restore(saved["collection"]):
                self.replay.files = []  # transitions that were saved have changed
            self._collected = self.collection.collector.collect_step
        if saved:
            set_generator_states(saved["generators"], self.buffer, self.policy.n_updates.device)

    def _check(self, contents: dict[str, Any], saved: Any) -> None:
        specs = contents["blueprint"], self.policy.constructor_spec()
        theirs, ours = (spec["subclass"] or spec["policy"] for spec in specs)
        is_unknown = specs[0]["subclass"] == "" and theirs == specs[1]["policy"]
        require(theirs == ours or is_unknown, f"{self.path} holds a {theirs}, not a {ours}")
        require(saved, f"{self.path} holds a policy alone, without the state of its training")
        require(
            shapes_of(contents["weights"]) == shapes_of(self.policy.state_dict())
            and contents["optimizers"].keys() == self.policy.optimizers().keys(),
            f"{self.path} holds a {theirs} with other networks: get the policy from tianshou_ext.load",
        )
        require(
            bool(saved["scheduler"]) == bool(self.policy.lr_scheduler)
            and ("collection" in saved) == bool(self.collection)
            and (not self.collection or self.collection.fits(saved["collection"])),
            f"{self.path} was saved with another scheduler, collector or vector environment",
        )
        require(
            saved.get("run") == self.folder.run_id(),
            f"{self.path} is the checkpoint of another run: put this run's own back, or choose a new --out",
        )
        if self.replay:
            self.replay.check(saved["replay"])
