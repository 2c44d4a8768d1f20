"""From a path, a folder, a pattern or a list of them to the files and data sets that are meant."""

import glob
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tianshou_ext.data.episodes.episode import in_number_order
from tianshou_ext.data.formats import lerobot, minari, zarr
from tianshou_ext.errors import InputError, require

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".csv", ".tsv", ".parquet", ".arrow", ".zip")
RLDS = (
    "this is RLDS, or other TFRecord data, which cannot be read: open it with tensorflow_datasets, as "
    "tfds.as_numpy(tfds.builder_from_directory(FOLDER).as_dataset(split='train')), stack each episode's "
    "steps into a dict of arrays, and pass the list of those to load_episodes"
)


def located(path: Path) -> Path:
    """`path`, or if there is none, the folder of the Minari dataset with that id."""
    dataset = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    return dataset if not path.exists() and dataset.is_dir() else path


def matches(source: Paths) -> list[Path]:
    """What each entry names: a file, a folder, or a pattern's matches in the order of their numbers."""
    is_one = isinstance(source, str | os.PathLike)
    found: list[Path] = []
    for entry in [source] if isinstance(source, str | os.PathLike) else source:
        path = located(Path(entry).expanduser())
        names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        require(names, ("" if is_one else f"{entry}: ") + "no such file, folder or local Minari dataset")
        found += map(Path, sorted(names, key=in_number_order))
    return found


def minari_folder(folder: Path) -> Path | None:
    """A metadata.json alone does not make one: people keep such a file beside their own episodes."""
    for data in (folder / "data", folder):
        if (data / minari.HDF5_FILE).exists() or (
            (data / "metadata.json").exists() and any(data.glob("*/part-*"))
        ):
            return data
    return None


def is_data_set(folder: Path) -> bool:
    return bool(zarr.is_store(folder) or minari_folder(folder) or lerobot.tables(folder))


def contents(folder: Path) -> list[Path]:
    """The files of one kind in a folder of episodes, at any depth, in the order of their numbers."""
    found = sorted(_walk(folder), key=lambda path: in_number_order(str(path)))
    if not found:
        require(not any(folder.rglob("*.tfrecord*")), RLDS)
        names = ", ".join(sorted(entry.name for entry in folder.iterdir())[:20])
        raise InputError(
            f"the folder has no data set, and no files of episodes. It holds: {names or 'nothing'}"
        )
    kinds = sorted({"/" if path.is_dir() else path.suffix.lower().replace(".hdf5", ".h5") for path in found})
    if len(kinds) > 1:
        example = next(path for path in found if path.is_file())
        raise InputError(
            f"the folder holds data of several kinds ({', '.join(kinds)}): "
            f"choose with a pattern, such as '{example.parent / f'*{example.suffix}'}'"
        )
    return found


def require_episodes_in_each(folder: Path) -> None:
    """For a folder that has a folder for each task."""
    for entry in sorted(folder.glob("[!._]*/")):
        is_empty = entry.is_dir() and not (is_data_set(entry) or any(_walk(entry)))
        require(not is_empty, f"the task {entry.name!r} has no episodes: list the others with --tasks")


def _walk(folder: Path) -> Iterator[Path]:
    if (folder / "dataset_info.json").exists() and (state := folder / "state.json").exists():
        # Hugging Face's folder, which may hold caches of the same rows beside these.
        try:
            yield from (
                folder / Path(file["filename"]).name for file in json.loads(state.read_bytes())["_data_files"]
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"state.json is damaged ({error!r})") from None
        return
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from [entry] if is_data_set(entry) else _walk(entry)
        elif entry.suffix.lower() in SUFFIXES:
            yield entry
