"""Cameras as data: the right frame on each row, within the memory limit, and one line for a bad video."""

import io
import json
import shutil
import sys
import tracemalloc
import warnings
from pathlib import Path
from types import SimpleNamespace

import av
import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
import yaml
from gymnasium.spaces import Box, Dict
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tianshou_ext as ext
from tests.commands import run
from tests.data.layouts import write_hdf5
from tests.data.test_formats import REAL_DATA
from tests.data.videos import (
    FPS,
    SIZES,
    TOP,
    WRIST,
    frame_of,
    shown,
    table_of,
    video_path,
    write_table,
    write_video,
    write_video_folder,
)
from tianshou_ext import InputError, load_episodes
from tianshou_ext.data.formats.video import frames_at
from tianshou_ext.data.sampling.windows import JoinedImages

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FOLDER, LENGTHS = Path("set"), (5, 7, 6)
STATE = Box(-np.inf, np.inf, (2,), np.float32)
TINY = "--steps 2 --batch-size 4 --final-episodes 1 --progress false"
ROBOT = "--env tests.data.test_cameras:Robot"


def camera(height, width):
    return Box(0, 255, (height, width, 3), np.uint8)


class Robot(gym.Env):
    observation_space = Dict({"agent_pos": STATE, "pixels": Dict({"top": camera(16, 24)})})
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), float(self.steps == 4), self.steps == 4, False, {}

    def observe(self):
        return {
            "agent_pos": np.float32([0, self.steps]),
            "pixels": {"top": frame_of(0, self.steps, (16, 24))},
        }


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_pyav(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "av", None)


def frames_of(episode, length, size=SIZES[TOP]):
    return np.array([frame_of(episode, step, size) for step in range(length)])


def in_step(episodes, path, state="state"):
    """Whether each row has the frame of its own episode and step."""
    return all(shown(one.obs[path]) == list(map(tuple, one.obs[state].tolist())) for one in episodes)


def encoded(frame, kind="PNG"):
    Image.fromarray(frame).save(file := io.BytesIO(), kind)
    return file.getvalue()


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# LeRobot's videos


@pytest.mark.parametrize(("version", "codec"), [(2, "libx264"), (3, "libx264"), (3, "libsvtav1")])
def test_videos_load_as_pyav_alone_decodes_them(version, codec):
    write_video_folder(FOLDER, version, codec=codec)
    for size, options in ((None, {}), ((8, 20), {"height": 8, "width": 20})):
        episodes = load_episodes(FOLDER, cameras=True, image_size=size)
        assert list(episodes[0].obs) == ["state", "images.top", "images.wrist"]
        for name in SIZES:
            bare = []
            for path in dict.fromkeys(video_path(FOLDER, version, name, number) for number in range(3)):
                with av.open(str(path)) as video:
                    bare += [frame.to_ndarray(format="rgb24", **options) for frame in video.decode(video=0)]
            part = name.removeprefix("observation.")
            assert np.array_equal(np.concatenate([one.obs[part] for one in episodes]), bare)
            assert in_step(episodes, part) and episodes[0].obs[part].dtype == np.uint8


def test_without_being_asked_the_numbers_load_alone_and_need_nothing_else(no_pyav):
    write_video_folder(FOLDER)
    episodes = load_episodes(FOLDER)
    assert episodes[1].obs.shape == (7, 2) and TOP in episodes.notes[0]
    no_pyav()
    assert load_episodes(FOLDER)[1].obs.shape == (7, 2)
    with pytest.raises(InputError, match=r"av is not installed: pip install 'tianshou-ext\[vision\]'"):
        load_episodes(FOLDER, cameras=True)
    (FOLDER / "meta/info.json").write_text("{")
    assert load_episodes(FOLDER)[1].obs.shape == (7, 2)
    with pytest.raises(InputError, match=r"info\.json is damaged"):
        load_episodes(FOLDER, cameras=True)


def test_choosing_cameras_and_sizes():
    write_video_folder(FOLDER)

    def shapes(**options):
        return {
            name: column.shape[1:]
            for name, column in load_episodes(FOLDER, **options)[0].columns().items()
            if "obs" in name
        }

    top = {"obs/state": (2,), "obs/images.top": (32, 48, 3)}
    assert (
        shapes(cameras="top")
        == shapes(cameras=[TOP])
        == shapes(keys={"obs": ["observation.state", TOP]})
        == top
    )
    assert shapes(keys={"obs": WRIST}) == {"obs": (16, 16, 3)}
    assert shapes(image_size=8) == top | {"obs/images.top": (8, 12, 3), "obs/images.wrist": (8, 8, 3)}
    for options, message in (
        ({"cameras": "side"}, f"no camera 'side'; found: {TOP}, {WRIST}"),
        ({"cameras": 1}, "cameras must be"),
        ({"image_size": (8, 8, 3)}, "image_size must be"),
        ({"image_size": 0}, "image_size must be"),
        ({"image_size": 8, "cameras": False}, "no camera is read"),
        ({"keys": {"obs": TOP}, "cameras": False}, "keys lists the cameras"),
        ({"keys": {"obs": TOP}, "cameras": "wrist"}, "keys lists the cameras"),
    ):
        with pytest.raises(InputError, match=message):
            shapes(**options)
    with pytest.raises(InputError, match="no camera is read"):
        load_episodes([{"obs": np.zeros((3, 2))}], cameras=True)


@pytest.mark.parametrize("version", [2, 3])
def test_a_partial_copy_and_single_tables_find_their_frames(version):
    write_video_folder(FOLDER, version, lengths=(60, 7, 6))
    (FOLDER / "data/chunk-000/file-000.parquet").unlink()
    for source in (FOLDER, FOLDER / "data/*/*.parquet"):
        episodes = load_episodes(source, cameras=True)
        assert len(episodes) == 2 and in_step(episodes, "images.top")


def test_rows_go_by_their_timestamps_and_not_by_their_order():
    write_video_folder(FOLDER, 2, lengths=[12])
    table = table_of(0, 4) | {"timestamp": [0.11, 0.29, 0.33, 1.07]}
    write_table(FOLDER / "data/chunk-000/file-000.parquet", pa.table(table).take([2, 0, 3, 1]))
    assert shown(load_episodes(FOLDER, cameras=True)[0].obs["images.top"]) == [(0, n) for n in (1, 3, 3, 11)]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("rate", [8.5, 11.5])
def test_with_a_frame_for_each_row_the_measured_clock_may_drift(version, rate):
    write_video_folder(FOLDER, version, lengths=(12, 9), sizes={WRIST: SIZES[WRIST]})
    for episode, length in enumerate((12, 9)):
        table = table_of(episode, length) | {"timestamp": np.arange(length) / rate}
        write_table(FOLDER / f"data/chunk-000/file-00{episode}.parquet", table)
    episodes = load_episodes(FOLDER, cameras=True)
    assert in_step(episodes, "images.wrist") and episodes.fps == rate


def test_open_groups_of_pictures_and_fragmented_files_are_sound():
    frames = [frame_of(n // 16, n, (16, 16)) for n in range(80)]
    for options in (
        {"x264opts": "bframes=3:b-adapt=0:keyint=25:scenecut=0:open-gop=1", "g": "25"},
        {"x264opts": "bframes=3:b-adapt=0", "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    ):
        write_video(path := Path("a.mp4"), frames, **options)
        for wanted in ([0, 1, 79], [*range(62, 80)]):
            found = frames_at(path, np.array(wanted) / FPS, 0.5 / FPS, None, str)
            assert shown(list(found)) == [divmod(n, 16) for n in wanted]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_video_is_turned_as_its_tag_says(turns):
    upright = frame_of(1, 2, (32, 48))
    write_video(path := Path("a.mp4"), [np.rot90(upright, -turns).copy()], rotation=90 * turns)
    (frame,) = frames_at(path, np.zeros(1), 0.5 / FPS, (16, 24), str)
    assert np.abs(frame - upright[::2, ::2].astype(float)).mean() < 8


def test_a_depth_video_is_no_camera():
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", FPS, width=16, height=16, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(np.full((16, 16), 900, np.uint16), "gray16le")
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(InputError, match="16 bits of grey, like a depth map"):
        next(frames_at(Path("a.mkv"), np.zeros(1), 0.5 / FPS, None, str))


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "long.mp4"
    write_video(path, [frame_of(n // 16, n, (16, 16)) for n in range(80)], g="7")
    return path


@given(st.lists(st.tuples(st.integers(0, 79), st.floats(0, 0.45), st.booleans()), min_size=1, max_size=8))
def test_any_times_in_any_order_get_their_nearest_frames(long_video, wanted):
    times = np.array([abs(n + (off if late else -off)) / FPS for n, off, late in wanted])
    assert shown(list(frames_at(long_video, times, 0.5 / FPS, None, str))) == [
        divmod(n, 16) for n, *_ in wanted
    ]


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, *SIZES[TOP], 3), dtype=np.uint8)


def overwrite_frames(path):
    write_video(path, noise(7))
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(1500) + data[len(data) // 2 + 1500 :])


SPOILED = {
    "is missing": Path.unlink,
    "is too short.*none at 0.600 s": lambda path: write_video(path, frames_of(1, 6)),
    "lost frames.*none at 0.300 s": lambda path: write_video(path, frames_of(1, 7), [0, 1, 2, 4, 5, 6, 7]),
    "was cut short": lambda path: path.write_bytes(path.read_bytes()[:900]),
    "is damaged": overwrite_frames,
    "is damaged or": lambda path: path.write_bytes(b""),
    "is damaged or was": lambda path: path.write_text("ffconcat version 1.0\nfile episode_000000.mp4\n"),
    "is a Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
}


@pytest.mark.parametrize("problem", SPOILED)
def test_a_bad_video_is_named_with_its_episode(problem, capfd):
    path = video_path(write_video_folder(FOLDER, 2, sizes={TOP: SIZES[TOP]}), 2, TOP, 1)
    SPOILED[problem](path)
    capfd.readouterr()
    with pytest.raises(InputError, match=f"{path.relative_to(FOLDER)} of episode 1 .*{problem}"):
        load_episodes(FOLDER, cameras=True)
    assert capfd.readouterr().err == ""


def test_bytes_overwritten_anywhere_in_av1_frames_are_seen():
    write_video(path := Path("a.mp4"), noise(4), codec="libsvtav1")
    data = path.read_bytes()
    for at in range(200, data.index(b"moov") - 100, 200):
        path.write_bytes(data[:at] + np.random.bytes(20) + data[at + 20 :])
        with pytest.raises(InputError, match=r"is damaged|lost frames"):
            list(frames_at(path, np.arange(4) / FPS, 0.5 / FPS, None, str))


def test_a_short_episode_does_not_take_the_frames_of_the_next_in_its_file():
    write_video_folder(FOLDER)
    for episode, problem in ((1, "of episode 1 is too short"), (0, "is too short for episode 0")):
        write_table(
            FOLDER / f"data/chunk-000/file-00{episode}.parquet", table_of(episode, LENGTHS[episode] + 1)
        )
        with pytest.raises(InputError, match=rf"file-000\.mp4 {problem}"):
            load_episodes(FOLDER, cameras=True)


def test_metadata_that_cannot_be_followed():
    info = json.loads((file := write_video_folder(FOLDER) / "meta/info.json").read_text())
    for change, message in (
        ({"video_path": "../{file_index}.mp4"}, "outside the folder"),
        ({"video_path": "{camera}.mp4"}, "is damaged.*camera"),
        ({"video_path": None}, "is damaged"),
        ({"fps": 0}, "is damaged"),
        ({"fps": float("nan")}, "is damaged"),
    ):
        file.write_text(json.dumps(info | change))
        with pytest.raises(InputError, match=message):
            load_episodes(FOLDER, cameras=True)
    info["features"][WRIST]["info"] = {"video.is_depth_map": True}
    file.write_text(json.dumps(info))
    assert list(load_episodes(FOLDER, cameras=True).cameras.values()) == [TOP]
    with pytest.raises(InputError, match=f"has {WRIST} too, but depth videos"):
        load_episodes(FOLDER, observation_space=Dict(wrist=Box(0, 9, (16, 16, 1)), state=STATE))
    shutil.rmtree(FOLDER / "meta/episodes")
    with pytest.raises(InputError, match="does not say where episode 0"):
        load_episodes(FOLDER, cameras=True)


def test_frames_of_another_size_need_image_size():
    write_video(video_path(write_video_folder(FOLDER, 2), 2, TOP, 2), frames_of(2, 6, (16, 16)))
    with pytest.raises(InputError, match=r"frames of \(16, 16\) in episode 2, but of \(32, 48\)"):
        load_episodes(FOLDER, cameras=True)
    assert in_step(load_episodes(FOLDER, image_size=(8, 8)), "images.top")


# Pictures in tables and in HDF5


def write_pictures(spoiled=b"keep"):
    for episode, length in enumerate(LENGTHS):
        cells = [{"bytes": encoded(frame), "path": "a.png"} for frame in frames_of(episode, length)]
        if episode == 1 and spoiled != b"keep":
            cells[2]["bytes"] = spoiled
        table = pa.table(table_of(episode, length) | {"observation.image": cells})
        write_table(FOLDER / f"data/file-{9 - episode}.parquet", table.take(list(range(length))[::-1]))


def test_pictures_in_tables_need_no_pyav(no_pyav):
    write_pictures()
    no_pyav()
    for episode, one in enumerate(load_episodes(FOLDER, cameras=True)):
        assert np.array_equal(one.obs["image"], frames_of(episode, LENGTHS[episode]))
    small = load_episodes(FOLDER, image_size=8)
    assert small[0].obs["image"].shape == (5, 8, 12, 3) and in_step(small, "image")


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (encoded(noise(1)[0])[:200], "is damaged"),
        (None, "has no picture"),
        (encoded(np.ones((32, 48), np.uint16)), "has 16 bits"),
    ],
    ids=["cut", "empty", "depth"],
)
def test_a_bad_picture_is_named(cell, problem):
    write_pictures(cell)
    with pytest.raises(InputError, match=f"observation.image at frame 2 of episode 1 {problem}"):
        load_episodes(FOLDER, cameras=True)


def test_the_real_pictures_of_push_t_equal_a_separate_decoding():
    if not (folder := REAL_DATA / "lerobot_v1_pusht").exists():
        pytest.skip("third-party data is not shipped with the project")
    table = pa.ipc.open_stream(next(folder.glob("train/*.arrow")).read_bytes()).read_all()
    cells = table.sort_by("frame_index")["observation.image"].to_pylist()
    bare = []
    for cell in cells:
        with av.open(io.BytesIO(cell["bytes"])) as picture:  # the product decodes these with Pillow
            bare.append(next(picture.decode(video=0)).to_ndarray(format="rgb24"))
    frames = load_episodes(folder, cameras=True)[0].obs["image"]
    assert frames.shape == (161, 96, 96, 3) and np.array_equal(frames, bare)


@pytest.mark.parametrize("with_next", [True, False])
def test_robomimics_cameras(with_next):
    arrays = {}
    for episode, length in enumerate(LENGTHS):
        parts = {"eye_image": frames_of(episode, length + 1)}
        parts["object"] = np.array(table_of(episode, length + 1)["observation.state"])
        demo = {f"obs/{name}": part[:-1] for name, part in parts.items()} | {"actions": np.zeros((length, 1))}
        demo |= {f"next_obs/{name}": part[1:] for name, part in parts.items() if with_next}
        arrays |= {f"data/demo_{episode}/{name}": part for name, part in demo.items()}
    path = write_hdf5("demos.hdf5", arrays)
    assert list(load_episodes(path)[0].obs) == ["object"]
    for episode, one in enumerate(load_episodes(path, cameras="eye", max_gb=1e-5)):
        assert np.array_equal(one.obs["eye_image"], frames_of(episode, LENGTHS[episode] + with_next))
        assert isinstance(one.obs["eye_image"], np.memmap)
    small = load_episodes(path, keys={"obs": ["obs/object", "obs/eye_image"]}, image_size=8)
    assert small[0].obs["eye_image"].shape[1:] == (8, 12, 3) and in_step(small, "eye_image", "object")
    del arrays["data/demo_1/obs/eye_image"]
    with pytest.raises(InputError, match="demo_1 has no camera obs/eye_image"):
        load_episodes(write_hdf5(path, arrays), cameras=True)


def padded_jpegs(frames):
    """As OpenCV encodes an array: its first channel is blue."""
    files = np.array([encoded(frame[..., ::-1], "JPEG") for frame in frames], "S2000")
    return files.view(np.uint8).reshape(len(frames), -1)


@pytest.mark.parametrize("store", [np.asarray, padded_jpegs, lambda x: padded_jpegs(x).view("S2000").ravel()])
def test_alohas_cameras(store):
    for episode, length in enumerate(LENGTHS):
        table = table_of(episode, length)
        arrays = {"observations/qpos": table["observation.state"], "action": table["action"]}
        write_hdf5(
            f"episode_{episode}.hdf5", arrays | {"observations/images/top": store(frames_of(episode, length))}
        )
    episodes = load_episodes(".", cameras=True, image_size=16)
    assert episodes[2].obs["images/top"].shape == (6, 16, 24, 3) and in_step(episodes, "images/top", "qpos")
    assert in_step(load_episodes(".", observation_space=Robot.observation_space), "pixels/top", "agent_pos")
    write_hdf5("episode_2.hdf5", arrays | {"observations/images/top": np.zeros((6, 900), np.uint8)})
    with pytest.raises(InputError, match=r"episode_2\.hdf5: .*images/top at row 0 is damaged"):
        load_episodes(".", cameras=True)


# Memory


@pytest.mark.slow
def test_frames_past_the_limit_stay_on_disk_through_joining_saving_and_cloning():
    lengths, size = [16] * 60, (96, 96)
    n_bytes = sum(lengths) * 96 * 96 * 3
    write_video_folder(FOLDER, lengths=lengths, sizes={TOP: size}, preset="ultrafast")
    in_memory = load_episodes(FOLDER, cameras=True)
    assert not isinstance(in_memory[0].obs["images.top"], np.memmap)
    options = {"steps": 2, "batch_size": 4, "progress": False, "policy": {"width": 8}}
    ext.train("bc", data=in_memory.with_episodes([in_memory[0]]), out="imports", **options)

    def use():
        episodes = load_episodes(FOLDER, cameras=True, max_gb=n_bytes / 8e9)
        (episodes + episodes.filter(lambda one: one.n_steps)).save("twice.npz")
        ext.train("bc", data=episodes, out="given", **options)
        ext.train("bc", data=FOLDER, cameras=True, max_gb=n_bytes / 8e9, out="read", **options)
        return episodes

    episodes, peak = peak_bytes(use)
    assert peak < n_bytes / 2 and "kept on disk" in "".join(episodes.notes)
    for ours, saved, plain in zip([*episodes] * 2, load_episodes("twice.npz"), [*in_memory] * 2, strict=True):
        assert isinstance(ours.obs["images.top"], np.memmap)
        assert all(np.array_equal(one.obs["images.top"], plain.obs["images.top"]) for one in (ours, saved))


def test_frames_that_fit_on_no_disk_are_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"GB free.*--image-size"):
        load_episodes(write_video_folder(FOLDER), cameras=True, max_gb=1e-5)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_joined_images_are_indexed_as_their_concatenation(lengths, data):
    whole = noise(sum(lengths))
    rows = np.reshape(data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=6, max_size=6)), (2, 3))
    assert np.array_equal(JoinedImages(np.split(whole, np.cumsum(lengths)[:-1])).take(rows, 0), whole[rows])


# With an environment


@pytest.mark.parametrize(
    ("cameras", "state"),
    [("pixels/top", "agent_pos"), (TOP, "observation.state"), ("top", "joints"), ("image", "state")],
)
def test_the_data_gets_the_names_and_sizes_of_a_space(cameras, state):
    write_video_folder(FOLDER, sizes={TOP: SIZES[TOP]})
    space = Dict({cameras: camera(8, 16), state: STATE, "force": Box(0, 1, (3,))})
    episodes = load_episodes(FOLDER, observation_space=space)
    assert episodes[0].obs[cameras].shape == (5, 8, 16, 3) and in_step(episodes, cameras, state)
    assert in_step(
        load_episodes(load_episodes(FOLDER, image_size=(8, 16)), observation_space=space), cameras, state
    )


def test_cameras_that_a_space_does_not_have():
    write_video_folder(FOLDER)
    assert load_episodes(FOLDER, observation_space=STATE)[0].obs.shape == (5, 2)
    assert load_episodes(FOLDER, cameras="wrist", observation_space=camera(8, 8))[0].obs.shape == (5, 8, 8, 3)
    with pytest.warns(UserWarning, match=rf"left out \({WRIST}\): the environment's are pixels/top"):
        assert list(load_episodes(FOLDER, observation_space=Robot.observation_space).cameras) == [
            "pixels/top"
        ]
    for space, options, message in (
        (
            Robot.observation_space,
            {"cameras": "wrist"},
            f"lacks the camera {WRIST}; its cameras are pixels/top",
        ),
        (
            Robot.observation_space,
            {"cameras": "top", "image_size": 8},
            "8 x 12, and the environment's 16 x 24",
        ),
        (Dict(overhead=camera(8, 8), state=STATE), {}, "cannot be read as the environment's overhead"),
        (Dict(top=Box(0, 255, (3, 8, 8), np.uint8), state=STATE), {}, r"environment's top \(3, 8, 8\)"),
        (Dict(top=camera(8, 8), a=STATE, b=STATE), {"cameras": "top"}, "give them the same names"),
    ):
        with pytest.raises(InputError, match=message):
            load_episodes(FOLDER, observation_space=space, **options)


def test_a_run_reads_the_cameras_of_its_environment_and_keeps_to_them(capsys):
    write_video_folder(FOLDER, sizes={TOP: SIZES[TOP]})
    assert run(command := f"train bc --data set {ROBOT} {TINY} --out bc") == 0
    config = yaml.safe_load(Path("bc/config.yaml").read_text())
    assert config["cameras"] == [TOP]
    assert ext.load("bc").frame_preprocessor.keys == ["agent_pos", "pixels/top"]
    assert run(f"{command} --steps 3") == 0 and run("eval bc --data set") == 0
    warnings.simplefilter("ignore")  # so short a run has doubts about its rewards
    online = "--steps 8 --n-envs 1 --eval-episodes 2 --eval-every 8 --warmup-updates 1"
    assert run(f"train refine --bc bc {ROBOT} {TINY} {online} --out refined") == 0
    write_video(video_path(FOLDER, 3, TOP, 2), noise(6))
    assert run(f"{command} --steps 4") == 2 and "has changed since" in capsys.readouterr().err


def test_a_run_is_blind_only_if_the_user_chooses_so(no_pyav, capsys):
    write_video_folder(FOLDER, sizes={TOP: SIZES[TOP]})
    warnings.simplefilter("always")
    assert run("train bc --data set --steps 2 --batch-size 4 --progress false --out offline") == 2
    assert "pass --cameras true" in capsys.readouterr().err
    assert run(f"train bc --data set {ROBOT} {TINY} --policy.obs_keys [agent_pos] --out chosen") == 0
    assert yaml.safe_load(Path("chosen/config.yaml").read_text())["cameras"] is None
    no_pyav()
    assert run(f"train bc --data set {ROBOT} {TINY} --out blind") == 2
    assert "tianshou-ext[vision]" in capsys.readouterr().err
    assert run(f"train bc --data set {ROBOT} {TINY} --cameras false --out blind") == 0
    assert ext.load("blind").frame_preprocessor.keys == ["agent_pos"]
    shutil.rmtree(FOLDER / "videos")
    assert run(f"inspect set {ROBOT}") == 2 and "has no videos" in capsys.readouterr().err


# inspect


def test_inspect_draws_each_camera_of_each_episode_from_first_frame_to_last(capsys):
    write_video_folder(FOLDER, lengths=(15, 3))
    assert run("inspect set --contact-sheet sheet.png --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["shapes"]["obs"] == [2] and summary["contact_sheet"] == "sheet.png"
    rows = np.split(np.asarray(Image.open("sheet.png")), 4)
    for row, width, wanted in zip(
        rows,
        (144, 96) * 2,
        [[(0, step) for step in range(0, 15, 2)]] * 2 + [[(1, 0), (1, 1), (1, 2)]] * 2,
        strict=True,
    ):
        assert shown([row[98:100, (width + 4) * at + 50 :][:, :2] for at in range(len(wanted))]) == wanted
    assert run("inspect set --cameras [wrist] --image-size [8,10]") == 0
    assert "obs/images.wrist: uint8 (8, 10, 3)" in capsys.readouterr().out


def test_a_contact_sheet_of_other_formats(capsys):
    np.savez("grey.npz", obs=np.full((4, 1, 12, 12), 77, np.uint8), lengths=[4])
    np.savez("numbers.npz", obs=np.ones((4, 3)), lengths=[4])
    assert run("inspect grey.npz --contact-sheet grey.png") == 0
    assert Image.open("grey.png").getpixel((50, 50)) == (77, 77, 77)
    for flags, message in (("a.png", "cannot draw a contact sheet"), ("numbers.npz", "a .png file")):
        assert run(f"inspect numbers.npz --contact-sheet {flags}") == 2 and message in capsys.readouterr().err
