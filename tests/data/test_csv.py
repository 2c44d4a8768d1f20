"""CSV files as loggers and spreadsheets write them."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.test_formats import plain
from tianshou_ext import Episode, InputError, load_episodes

CLEAN = """episode,obs_0,obs_1,action,reward,terminated
0,0.5,1,0.25,0,0
0,1.5,2,-0.5,1.5,1
1,2.5,3,0.75,0,0
1,3.5,4,1,0,0
"""
EXPECTED = [
    Episode(np.array([[0.5, 1], [1.5, 2]]), np.array([[0.25], [-0.5]]), np.array([0, 1.5]), True),
    Episode(np.array([[2.5, 3], [3.5, 4]]), np.array([[0.75], [1]]), np.zeros(2)),
]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(text, encoding="utf-8", **options):
        path = tmp_path_factory.getbasetemp() / "log.csv"
        path.write_bytes(text.encode(encoding))
        return load_episodes(path, **options)

    return load


# In the order in which they can be combined.
HABITS = {
    "words for flags": lambda text: re.sub(
        ",1$", ",True", re.sub(",0$", ",False", text, flags=re.M), flags=re.M
    ),
    "an index column": lambda text: "".join(
        f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())
    ),
    "a separator ends each line": lambda text: text.replace("\n", ",\n"),
    "upper case": str.upper,
    "an empty row of cells": lambda text: text + ",,,,,\n",
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaces": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "a Markdown fence": lambda text: f"```csv\n{text}```\n",
    "a title": lambda text: "Observations, 3 May\n\n" + text,
    "carriage returns": lambda text: text.replace("\n", "\r\n"),
    "a byte-order mark": lambda text: "\ufeff" + text,
}


@given(st.sets(st.sampled_from(list(HABITS))))
def test_any_mix_of_habits_gives_the_clean_result(load, habits):
    text = CLEAN
    for name, habit in HABITS.items():
        text = habit(text) if name in habits else text
    assert plain(load(text)) == plain(EXPECTED)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (CLEAN.replace(",", "\t"), {}),
        ("# " + CLEAN.replace(",", " "), {}),
        (CLEAN.replace("obs_0,obs_1", "Obs[9],Obs[10]"), {}),
        (CLEAN.replace("obs_0,obs_1", "state x,state a"), {}),
        (re.sub(r"(?m)^(\w+),([^,]+),([^,]+)", r"\1,\3,\2", CLEAN), {}),
        (re.sub(r"(?m)^(\d),([^,]+),([^,]+)", r"\1,[\2  \3]", CLEAN).replace("obs_0,obs_1", "obs"), {}),
        (re.sub(r"(?m)^(\d),([^,]+),([^,]+)", r'run\1,"[\2, \3]"', CLEAN).replace("obs_0,obs_1", "obs"), {}),
        (CLEAN.replace("obs_0,obs_1,action", "X,Y,Torque"), {"obs": ["x", "Y"], "act": "torque"}),
        (CLEAN.replace("obs_", "q"), {"obs": "q"}),
    ],
)
def test_other_ways_to_write_it(load, text, keys):
    assert plain(load(text, keys=keys)) == plain(EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        "obs,act,rew,terminated\n1,5,0,0\n2,6,1,1\n3,,,\n7,8,0,0\n9,,,\n",
        "obs,act,rew,terminated,truncated\n1,5,0,0,0\n2,6,1,0,0\n3,,0,1,0\n7,8,0,0,1\n9,,,,\n",
        "episode,t,obs,act,rew,terminated\na,0,1,5,0,0\nb,0,7,8,0,0\na,1,2,6,1,1\nb,1,9,,,\na,2,3,,,\n",
    ],
)
def test_a_row_without_an_action_is_the_final_observation(load, text):
    found = [(one.obs.ravel().tolist(), one.act.ravel().tolist(), one.terminated) for one in load(text)]
    assert found == [([1, 2, 3], [5, 6], True), ([7, 9], [8], False)]


@pytest.mark.parametrize("units", ["-,-,-,-,-,", "#,[m],m/s^2,N m,,bool", ',"m","rad/s2",%,,'])
def test_a_row_of_units_is_skipped_with_a_warning(load, units):
    text = CLEAN.replace("\n", f"\n{units}\n", 1)
    with pytest.warns(UserWarning, match="line 2 has no number"):
        assert plain(load(text)) == plain(EXPECTED)
    with pytest.raises(InputError, match="line 5 has '#REF!'"):
        load(text.replace("2.5", "#REF!"))


def test_a_first_row_with_any_value_is_not_taken_for_units(load):
    assert load("episode,obs\nrun1,True\nrun1,False\n")[0].obs.tolist() == [[1], [0]]
    with pytest.raises(InputError, match="line 2 has 'm'"):
        load("episode,obs\n0,m\n0,1\n")


def test_next_observations_are_not_taken_for_observations(load):
    assert load("obs_0,obs_next_0,act\n1,2,0\n2,3,0\n")[0].obs.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", ""), "line 4 has an empty cell, NaN or infinity in 'obs_0'"),
        (CLEAN.replace("0.75", ""), r"line 4 \(episode 1\) has no action"),
        (CLEAN[:-10], "cut short"),
        ("Log\n" + CLEAN.replace("2.5", "#REF!"), "line 5 has '#REF!' in 'obs_0'"),
        (CLEAN.replace("-0.5", "(0.5)"), r"line 3 has '\(0.5\)'"),
        (CLEAN + CLEAN, "line 6 has 'action'"),
        (CLEAN.replace(".", ","), "more cells than the header"),
        (CLEAN.replace(",", ";").replace("0.5;", "0,5;"), "which is decimal"),
        ("obs;done\n1,500;0\n2,250;1\n", "1,500 may be a decimal or thousands"),
        ("obs;done\n1 500;0\n2 250;1\n", "line 2 has '1 500'"),
        (CLEAN.replace("\n1,3.5", "\n,3.5"), "line 5 has no episode id"),
        (CLEAN.replace("obs_1", "obs_0"), "2 columns are named 'obs_0'"),
        (CLEAN.replace("obs_1", "obs_2"), "not one numbered run"),
        (CLEAN.replace("reward", "action_more"), "not one numbered run"),
        (CLEAN.replace("obs_", "q"), "no observations among: episode,q0"),
        ("obs,act,rew\n1,1,2\n2,,1\n", "line 3 has no action but a reward"),
        ("obs,act\n1,1\n2,1\n", "does not say where"),
        ("obs,act\n", "no rows"),
        ("", "among: nothing"),
        ('#{"t_start": 0}\nr,l,t\n1,2,3\n', "monitor.csv"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_another_encoding_and_too_large_a_file(load):
    for encoding in ("utf-16", "utf-16-le"):
        with pytest.raises(InputError, match="UTF-8"):
            load(CLEAN, encoding=encoding)
    with pytest.raises(InputError, match="over the limit"):
        load(CLEAN, max_gb=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,obs,action_x,action_logprob\n0,1,.1,-3\n", "'action_logprob' may not be a part"),
        ("episode,obs_x,obs_x_next,act\n0,1,2,.1\n", "'obs_x_next' may not be a part"),
        ("episode;obs;act\n0;[0,1 0,2];1\n", "a comma may be a decimal"),
        ("episode;obs;act\n0;[0,1];0,5\n", "a comma may be a decimal"),
        ("episode,obs,act,rew\n0,11.5,.5,1\n0,1", "cut short"),
    ],
)
def test_what_could_be_misread_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_title_with_more_words_than_the_header_and_columns_sorted_as_text(load):
    text = "State and action log for robot one\nepisode,obs_q1,obs_q10,obs_q2\n0,1,10,2\n0,1,10,2\n"
    assert load(text)[0].obs.tolist() == [[1, 2, 10]] * 2


@pytest.mark.parametrize(
    "cell",
    [
        "[np.float64(0.5), np.float64(2.0)]",
        "(0.5, 2)",
        "array([0.5, 2. ], dtype=float32)",
        "tensor([[0.5, 2]])",
        "[0.5\n 2]",
    ],
)
def test_a_list_as_python_prints_it(load, cell):
    assert load(f'episode,obs\n0,"{cell}"\n')[0].obs.tolist() == [[0.5, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('obs,act,done\n[1. 2.],"3,1",1\n', "'3,1' in 'act', but 'obs' has points"),
        ('obs,act,done\n1,"3,1",0\n2,"0,2",1\n', "a decimal or two numbers"),
        ('obs,done\n"-1,180.12",1\n', "line 2 has '-1,180.12'"),
        ('obs,done\n"[1\n2]",0\n[1 2 3],1\n', r"line 4 has '\[1 2 3\]'"),
        ("obs,done\n1,0\n1_0,1\n", "line 3 has '1_0'"),
        ("episode,obs,act,time\n0,1,2,3\n0,2,3\n0,1,2,3\n", "line 3 has fewer cells"),
        ("obs,act,done\n1,1,0\n,,\n3,1,0\n4,1,1\n", "line 4 follows an empty row"),
        ("obs,act,done\n1,1,0\nnan,nan,nan\n3,1,0\n4,1,1\n", "line 4 follows an empty row"),
        ("obs,act,done\n1,1,1\n\n2,1,0\n3,1,0\n\n4,1,0\n5,1,1\n", "line 7 follows an empty row, as new"),
        ("obs,act\n1,1\n2,\n3,1\n4,1\n", "line 3 has no action.*ends at line 5 has no such row"),
        ("obs,act,terminated\n1,1,0\n2,,0\n3,1,1\n4,1,1\n", "line 3 has no action"),
        ("obs,act,rew\n1,1,0\n2,,0\n3,1,0\n4,,\n", "line 3 has no action but a reward"),
    ],
)
def test_no_value_or_boundary_is_guessed(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("cells", [("0.5", "1,234.5"), ("0,5", "1.234,5"), ("0,5", "1\xa0234,5")])
def test_thousands_beside_a_decimal_mark(load, cells):
    assert load("obs;done\n{};0\n{};1\n".format(*cells))[0].obs.tolist() == [[0.5], [1234.5]]


def test_an_empty_row_between_episodes_does_no_harm(load):
    assert [one.n_steps for one in load("obs,act,done\n1,1,0\n2,1,1\n,,\n3,1,0\n4,1,1\n")] == [2, 2]


def test_next_observations_are_matched_by_name(load):
    text = "obs_x,obs_y,next_obs_y,next_obs_x\n1,2,4,3\n3,4,6,5\n"
    assert load(text)[0].obs.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert load(text, keys={"obs": ["obs_y"]})[0].obs.tolist() == [[2], [4], [6]]
    with pytest.raises(InputError, match="have y, z, but the observations x, y"):
        load(text.replace("next_obs_x", "next_obs_z"))


def test_a_final_row_keeps_actions_whole_and_gives_back_a_lone_reward(load):
    (episode,) = load("obs,act,rew\n1,0,0\n2,1,0\n3,,5\n")
    assert (episode.act.dtype.kind, episode.act.tolist(), episode.rew.tolist()) == ("i", [[0], [1]], [0, 5])
    assert load("obs,act\n1,0.0\n2,1.0\n3,\n")[0].act.dtype.kind == "f"
