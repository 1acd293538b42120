"""A synthetic dataset in IBM's layout: a dot that moves in a different direction per class."""

import json
from collections import Counter

import numpy as np
import pytest

from kineme import InputError, evaluate, read_dataset
from kineme.io import clips
from kineme.io.dataset import read_unlabelled
from kineme.io.events import read_events
from kineme.recognition.serialization import load_model

CLASSES = [1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 10, 11]
TRAIN, TEST = ["user01_led", "user22_led"], ["user24_natural"]


def simulate_recording(rng):
    """Return event columns and label rows. The clock starts at 80 s; gestures last 0.6 s each."""
    starts_us = 81_000_000 + 1_000_000 * np.arange(len(CLASSES))
    fraction = np.sort(rng.random((len(CLASSES), 2500)))
    angle = 2 * np.pi * np.array(CLASSES)[:, None] / 11
    x_noise, y_noise = rng.uniform(-5, 5, (2, *fraction.shape))
    x, y = (64 + 50 * fraction * trig(angle) for trig in (np.cos, np.sin))
    polarity = x_noise * np.cos(angle) + y_noise * np.sin(angle) > 0
    columns = starts_us[:, None] + fraction * 600_000, x + x_noise, y + y_noise, polarity
    first_event = (80_000_000, 0, 0, 0)
    events = [
        np.r_[value, column.ravel()].astype(int)
        for value, column in zip(first_event, columns, strict=True)
    ]
    return events, np.c_[CLASSES, starts_us, starts_us + 600_000]


@pytest.fixture(scope="module")
def directory(tmp_path_factory, encode_aedat3):
    directory = tmp_path_factory.mktemp("unpacked") / "DvsGesture"
    directory.mkdir()
    for seed, name in enumerate(TRAIN + TEST):
        events, rows = simulate_recording(np.random.default_rng(seed))
        if name == "user22_led":
            rows[9, 2] = rows[10, 2]
        (directory / f"{name}.aedat").write_bytes(encode_aedat3(*events, packet_size=500))
        header = "class,startTime_usec,endTime_usec"
        np.savetxt(directory / f"{name}_labels.csv", rows, "%d", ",", header=header, comments="")
    for split, names in (("train", TRAIN), ("test", TEST)):
        content = "".join(f"{name}.aedat\n" for name in names)
        (directory / f"trials_to_{split}.txt").write_text(content + "\n")
    return directory


@pytest.mark.parametrize(
    ("classes", "roll_count", "other_count"), [(None, 2, 1), (11, 2, 1), (10, 1, 0)]
)
def test_official_split_with_10_or_11_classes(directory, classes, roll_count, other_count):
    dataset = read_dataset(directory.parent, classes=classes)
    assert {example.subject for example in dataset.examples} == {"user01", "user22"}
    test_counts = Counter(example.label for example in dataset.held_out.examples)
    assert (test_counts["arm_roll"], test_counts["other_gestures"]) == (roll_count, other_count)
    assert test_counts.total() == 9 + roll_count + other_count


def test_clip_contains_only_its_gesture(directory):
    examples = read_unlabelled(directory).examples
    assert [len(example.clip.read().t_us) for example in examples] == [2500] * 36
    assert "user22_led_labels.csv: class 9" in read_dataset(directory).notes[0]


def test_evaluate_reads_every_recording_once(directory, monkeypatch):
    read_names = []

    def record_and_read(path):
        read_names.append(path.stem)
        return read_events(path)

    monkeypatch.setattr(clips, "read_events", record_and_read)
    dataset = read_dataset(directory, classes=10)
    dataset.examples.sort(key=lambda example: example.label)
    evaluation = evaluate(dataset)
    assert sorted(read_names) == TRAIN + TEST
    assert evaluation.splits.description == "the official test set, of 1 other subjects"
    assert evaluation.result(None).accuracy == 1


def test_train_neither_uses_nor_overwrites_test_set(run_cli, directory, tmp_path):
    assert run_cli("train", directory, "--classes", 10, "-o", tmp_path / "m.kineme").code == 0
    assert len(load_model(tmp_path / "m.kineme").training_set.records) == 20
    for name in ("user24_natural.aedat", "user24_natural_labels.csv"):
        assert "is an input" in run_cli("train", directory, "-o", directory / name, "--force").err


def test_evaluate_reports_paper_tables(run_cli, directory):
    output = json.loads(
        run_cli("evaluate", directory, "--paper-tables", "--draws", 1, "--json").out
    )
    assert len(output["table_1"]) == 3
    full_row = output["table_1"]["Temporal Z + Spatial + Salience"]
    assert full_row == {"All (10)": output["results"][0]["accuracy"], "4 vs. 5": 1, "1 vs. 9": 1}
    assert list(output["table_5"]) == ["Hebbian fusion", "static fusion"]
    assert min(output["table_5"]["static fusion"].values()) > 0.8


def test_classes_argument_is_validated(directory, tmp_path):
    with pytest.raises(InputError, match="10 or 11"):
        read_dataset(directory, classes=9)
    with pytest.raises(InputError, match="not IBM's"):
        read_dataset(tmp_path, classes=10)
