import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.io

from kineme.errors import InputError
from kineme.io.emg import is_emg_file, read_emg, read_emg_trials
from kineme.io.emg.reader import join_trials, summarize_trials
from kineme.io.envelopes import (
    as_envelopes,
    get_left_out,
    get_reading_notes,
    get_trial_targets,
    read_envelopes,
)

NAMES = ["PEC", "DELT", "BIC", "TRI", "BRA"]
TIME = np.arange(60) / 100
RNG = np.random.default_rng(0)
BURSTS = np.exp(-(((TIME - np.array([0.1, 0.5, 0.2, 0.4, 0.3])[:, None]) / 0.08) ** 2))
VALUES = BURSTS[:, None] * RNG.uniform(0.8, 1.2, (5, 8, 1))  # Shape (muscle, trial, time).
MATRICES = list(VALUES.swapaxes(0, 1))
POSITIONS = np.c_[np.arange(8.0) % 4, np.arange(8.0) % 4 * -2]


def make_struct_array(shape=(8,), **fields):
    array = np.empty(8, [(name, object) for name in fields])
    for name, values in fields.items():
        for index, value in enumerate(values):
            array[name][index] = value
    return array.reshape(shape)


def make_cell_array(values):
    return make_struct_array(cell=values)["cell"].copy()


@pytest.fixture
def save_matlab(tmp_path):
    def save_variables(variables):
        scipy.io.savemat(tmp_path / "emg.mat", variables)
        return tmp_path / "emg.mat"

    return save_variables


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_axes_of_an_array_are_inferred_in_any_order(tmp_path, order):
    np.save(tmp_path / "emg.npy", VALUES.transpose(order))
    emg = read_envelopes(tmp_path / "emg.npy")
    np.testing.assert_array_equal(emg, VALUES)
    reading = " x ".join(("5 muscles", "8 trials", "60 samples")[axis] for axis in order)
    assert get_reading_notes(emg) == (f"emg was read as {reading}.",)
    assert is_emg_file(tmp_path / "emg.npy")


def test_ambiguous_axes_require_axes_or_names(tmp_path):
    values = np.random.default_rng(1).random((5, 8, 1)) * BURSTS[0]
    np.savez(tmp_path / "emg.npz", emg=values)
    with pytest.raises(InputError, match=r"emg.npz.*5 x 8 x 60.*`axes="):
        read_envelopes(tmp_path / "emg.npz")
    assert read_envelopes(tmp_path / "emg.npz", axes="trial,muscle,time").shape == (8, 5, 60)
    for axes in ("time,muscle", "time,time,trial", "a,b,c"):
        with pytest.raises(InputError, match="axes"):
            read_envelopes(tmp_path / "emg.npz", axes=axes)
    np.savez(tmp_path / "emg.npz", emg=values, muscles=NAMES, targets=POSITIONS)
    emg = read_envelopes(tmp_path / "emg.npz")
    assert emg["muscle"].values.tolist() == NAMES
    np.testing.assert_array_equal(get_trial_targets(emg), POSITIONS[:4])


def test_frames_and_events_are_not_emg(tmp_path):
    rows, columns = np.mgrid[:32, :48]
    np.save(tmp_path / "frames.npy", np.sin((rows + columns) / 9 + np.arange(9)[:, None, None]))
    np.save(tmp_path / "events.npy", RNG.random((50, 4)))
    assert not is_emg_file(tmp_path / "frames.npy")
    assert not is_emg_file(tmp_path / "events.npy")


@pytest.mark.parametrize(
    "variables",
    [
        {"X": VALUES.transpose(2, 0, 1), "muscle_names": NAMES, "t": TIME},
        {
            "data": make_struct_array(emg=MATRICES, emgtime=[TIME] * 8, pos=[BURSTS[:2]] * 8),
            "emgchannels": NAMES,
        },
        {
            "data": make_struct_array((2, 4), emg=[m.T for m in MATRICES], labels=[NAMES] * 8),
            "fs": 100,
        },
        {"data": make_struct_array(**dict(zip(NAMES, VALUES, strict=True))), "fs": 100},
        {
            "data": {
                "trial": make_cell_array(MATRICES),
                "time": make_cell_array([TIME] * 8),
                "label": NAMES,
            }
        },
        {
            "EMG": {f"trial{n + 1}": m.T for n, m in enumerate(MATRICES)},
            "muscles": NAMES,
            "fs": 100,
        },
        {
            f"t{n}": {"time": TIME, **dict(zip(NAMES, m, strict=True))}
            for n, m in enumerate(MATRICES)
        },
        {"EMG": {name: m.T for name, m in zip(NAMES, VALUES, strict=True)}, "fs": 100},
    ],
)
def test_matlab_trial_layouts_give_the_same_envelopes(save_matlab, variables):
    path = save_matlab(variables)
    emg = read_envelopes(path)
    np.testing.assert_array_equal(emg, VALUES)
    np.testing.assert_allclose(emg["time"], TIME)
    assert emg["muscle"].values.tolist() == NAMES
    trials = read_emg_trials(path)
    assert [channel.name for channel in join_trials(trials).channels] == NAMES
    assert summarize_trials(trials)["trials"] == 8
    with pytest.raises(InputError, match="8 trials"):
        read_emg(path)


def test_target_of_each_trial_is_its_condition(save_matlab):
    emg = read_envelopes(save_matlab({"d": make_struct_array(emg=MATRICES, target=[1, 2] * 4)}))
    assert emg["condition"].values.tolist() == ["1", "2"] * 4
    assert get_trial_targets(emg) is None
    emg = read_envelopes(save_matlab({"d": make_struct_array(emg=MATRICES, target=POSITIONS)}))
    np.testing.assert_array_equal(get_trial_targets(emg), POSITIONS[:4])


def test_field_names_give_conditions_and_subjects(save_matlab):
    names = ["walk_1", "walk_2", "run_1"]
    emg = read_envelopes(save_matlab(dict(zip(names, MATRICES, strict=False))))
    assert emg["condition"].values.tolist() == ["walk", "walk", "run"]
    path = save_matlab({"S01": VALUES, "S02": 2 * VALUES})
    with pytest.raises(InputError, match="2 subjects"):
        read_envelopes(path)
    np.testing.assert_array_equal(read_envelopes(path, subject="S02"), 2 * VALUES)


def test_other_signals_are_not_trials(save_matlab):
    path = save_matlab({"emg": MATRICES[0], "acc": MATRICES[1], "fs": 100})
    emg = read_envelopes(path)
    np.testing.assert_array_equal(emg[:, 0], MATRICES[0])
    assert list(get_left_out(emg)) == [f"acc {number}" for number in range(1, 6)]


@pytest.mark.parametrize(
    "variables",
    [
        {"walk": {"data": np.c_[TIME, BURSTS.T], "colheaders": np.array(["time", *NAMES], object)}},
        {"DATA": BURSTS, "DATA_LST": NAMES, "time": TIME},
        {"DATA": np.c_[np.arange(60), BURSTS.T], "names": ["k", *NAMES], "fs": 100},
    ],
)
def test_matlab_names_are_kept_and_ramps_left_out(save_matlab, variables):
    channels = read_emg(save_matlab(variables)).channels
    assert [(channel.name, channel.rate_hz) for channel in channels] == [(n, 100) for n in NAMES]


def test_labchart_workspace_has_blocks_units_and_comments(save_matlab):
    starts = 1 + 60 * np.array([[0, 2], [1, 3]])
    path = save_matlab(
        {"data": BURSTS[:4].ravel(), "datastart": starts, "dataend": starts + 59,
         "titles": NAMES[:2],
         "samplerate": np.full((2, 2), 100), "tickrate": [200, 200], "unittext": ["V"],
         "unittextmap": np.ones((2, 2)), "com": [[-1, 2, 50, 1, 2]], "comtext": ["rest", "go"]}
    )  # fmt: skip
    first, second = read_emg_trials(path)
    np.testing.assert_array_equal([channel.values for channel in second.channels], BURSTS[2:4])
    assert [(channel.name, channel.unit) for channel in first.channels] == [
        ("PEC", "V"),
        ("DELT", "V"),
    ]
    assert (first.events, [(e.time_s, e.label) for e in second.events]) == ((), [(0.25, "go")])


def test_data_frames_and_arrays_in_memory():
    frames = [pd.DataFrame(matrix.T, columns=NAMES) for matrix in MATRICES]
    stacked = pd.concat(
        [frame.assign(trial=n, time=TIME, speed=30 * BURSTS[0]) for n, frame in enumerate(frames)]
    )
    for data in (frames, stacked, stacked.set_index(["trial", "time"])):
        emg = as_envelopes(data)
        np.testing.assert_array_equal(emg, VALUES)
        assert emg["muscle"].values.tolist() == NAMES
    for data in (frames[0], frames[0].T, frames[0].set_axis(TIME), MATRICES[0], MATRICES[0].T):
        np.testing.assert_array_equal(as_envelopes(data), VALUES[:, :1])
    for data in (VALUES, VALUES.transpose(2, 0, 1)):
        np.testing.assert_array_equal(as_envelopes(data), VALUES)
    assert [len(emg.channels) for emg in read_emg_trials(stacked)] == [5] * 8
