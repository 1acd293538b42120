import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score

from kineme import Clip, Events, InputError, Recognizer, evaluate, read_dataset
from kineme.parts import part
from kineme.recognition.descriptors import FieldAmount
from kineme.recognition.recipes import MOTION, PAPER


@pytest.fixture(scope="module")
def training_data(simulated_clips):
    """The paths, labels and subjects of twelve event clips."""
    examples = read_dataset(simulated_clips / "events/taught").examples
    return tuple(zip(*((e.clip.path, e.label, e.subject) for e in examples), strict=True))


def test_cross_validation_and_clone_work_with_numeric_labels(training_data):
    clips, labels, subjects = training_data
    numeric_labels = 10 * np.unique(labels, return_inverse=True)[1]
    scores = cross_val_score(
        Recognizer(), clips, numeric_labels, groups=subjects, cv=LeaveOneGroupOut()
    )
    assert scores.mean() > 0.9
    with pytest.raises(NotFittedError):
        clone(Recognizer().fit(clips, numeric_labels)).predict(clips)


def test_grid_search_metadata_routing_and_worker_processes_work(training_data):
    clips, labels, subjects = map(pd.Series, training_data)
    grid = {"recipe": ["default", replace(MOTION, descriptors={"amount": FieldAmount()})]}
    search = GridSearchCV(Recognizer(), grid, scoring="neg_log_loss", cv=LeaveOneGroupOut())
    assert search.fit(clips, labels, groups=subjects).best_params_ == {"recipe": "default"}
    options = {"cv": LeaveOneGroupOut(), "scoring": "neg_log_loss", "error_score": "raise"}
    expected_scores = cross_val_score(
        Recognizer(), clips, labels, groups=subjects, params={"groups": subjects}, **options
    )
    with config_context(enable_metadata_routing=True):
        model = Recognizer().set_fit_request(groups=True)
        routed_scores = cross_val_score(
            model, clips, labels, params={"groups": subjects}, n_jobs=2, **options
        )
    np.testing.assert_allclose(routed_scores, expected_scores, atol=1e-4)


def test_pickled_or_cloned_model_gives_same_probabilities(training_data, tmp_path):
    clips = training_data[0]
    model = Recognizer(locate="frame").fit(*training_data)
    model.save(tmp_path / "model")
    refitted = clone(Recognizer.load(tmp_path / "model")).fit(*training_data)
    for copy in (pickle.loads(pickle.dumps(model)), refitted):
        np.testing.assert_array_equal(copy.predict_proba(clips), model.predict_proba(clips))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_saved_model_needs_no_bundled_module(training_data, tmp_path, monkeypatch, recipe):
    clips, labels, _ = training_data
    model = Recognizer(recipe, locate="4,2,120,124").fit(*training_data)
    model.save(tmp_path / "model")
    monkeypatch.setattr("kineme.recognition.recipes.shipped", None)
    loaded = Recognizer.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(clips), model.predict_proba(clips))
    assert list(loaded.classes_) == sorted(set(labels))


def test_partial_fit_equals_fit(training_data):
    clips = training_data[0]
    updated = Recognizer().partial_fit(*(column[5:] for column in training_data))
    with pytest.warns(UserWarning, match="already in the training set: 2"):
        updated.partial_fit(*(column[:7] for column in training_data))
    expected = Recognizer().fit(*training_data).predict_proba(clips)
    np.testing.assert_array_equal(updated.predict_proba(clips), expected)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_one_clip_per_class_is_enough(training_data, recipe):
    clips, labels, _ = training_data
    model = Recognizer(recipe).fit([clips[0], clips[3]], [labels[0], labels[3]])
    # The recipe `paper` needs more clips to generalize to unseen subjects.
    test_slice = slice(0, 6, 1 if recipe == "default" else 3)
    assert model.score(clips[test_slice], labels[test_slice]) == 1


@part("test-length")
@dataclass(frozen=True)
class FrameCount:
    scale: float
    runs = ()

    def compute_features(self, outputs):
        return np.array([self.scale * len(outputs.get_frames("coarse"))])


def test_custom_descriptor_is_saved_by_name(tmp_path):
    def make_events(duration_s):
        return Events.from_arrays([0, duration_s * 10**6], [1, 2], [3, 4], [0, 1], (64, 48))

    recipe = replace(PAPER, descriptors={"length": FrameCount(0.5)}, adapter=MOTION.adapter)
    model = Recognizer(recipe).fit([make_events(1), make_events(9)], ["short", "long"])
    model.save(tmp_path / "model")
    predicted = Recognizer.load(tmp_path / "model").predict([make_events(8), make_events(2)])
    assert list(predicted) == ["long", "short"]


def test_events_without_sensor_size_share_one_inferred_size(training_data):
    def read_without_sensor(path, x_offset):
        arrays = np.load(path)
        x = arrays["x"] + np.int16(x_offset)
        return Events.from_arrays(arrays["t_us"], x, arrays["y"], arrays["p"])

    paths = training_data[0]
    clips = [read_without_sensor(paths[0], 0), read_without_sensor(paths[3], 100)]
    with pytest.warns(UserWarning, match="using 240x180"):
        inferred = Recognizer("paper").fit(clips, "ab").model_.training_set
    explicit = Recognizer("paper", sensor=(240, 180)).fit(clips, "ab").model_.training_set
    for name, expected in explicit.descriptors.items():
        np.testing.assert_allclose(inferred.descriptors[name], expected, atol=1e-4)


def test_invalid_arguments_raise_specific_errors(training_data):
    clips, labels, subjects = training_data
    with pytest.raises(InputError, match="labels has 11 items but clips has 12"):
        Recognizer().fit(clips, labels[1:])
    with pytest.raises(InputError, match="groups has 10 items but clips has 12"):
        Recognizer().fit(clips, labels, subjects[2:])
    with pytest.raises(InputError, match=r"labels\[1\] is missing"):
        Recognizer().fit(clips[:3], ["a", np.nan, "b"])
    with pytest.raises(InputError, match="lies outside"):
        Recognizer(locate="500,0,100,100").fit(clips, labels)
    with pytest.raises(InputError, match="needs video"):
        Recognizer(locate="person").fit(clips, labels)


@pytest.mark.parametrize(
    ("labels", "grades", "message"),
    [
        (["a", "A ", "b"], None, "Spell them alike"),
        (["a", "a", "b"], [1, "1", 2], "Spell them alike"),
        (["a", "a", "b"], [1, None, 2], "only some clips of 'a'"),
        (["a", 2, "b"], None, "mix text and numbers, such as 'a' and 2"),
    ],
)
def test_ambiguous_classes_are_rejected(training_data, labels, grades, message):
    with pytest.raises(InputError, match=message):
        Recognizer().fit(training_data[0][:3], labels, grades=grades)


def test_clip_converts_plain_values():
    clip = Clip("a.mp4", box=[1, 2, 30, 40], side="L")
    assert (clip.path, clip.box.height, clip.side) == (Path("a.mp4"), 40, "left")


def test_interval_without_events_is_a_still_clip(training_data):
    events = Events.from_arrays([0, 10, 5 * 10**6], [1, 2, 3], [1, 2, 3], [0, 1, 0], (128, 128))
    (prediction,) = Recognizer().fit(*training_data).recognize([Clip(events, 1, 3)])
    assert prediction.warnings == ["nothing moves in this clip"]


def test_evaluation_names_an_unknown_descriptor_and_the_choices(simulated_clips):
    evaluation = evaluate(read_dataset(simulated_clips / "events/taught"))
    with pytest.raises(InputError, match=r"(?s)`descriptors=` has 'colour'.*'timing', 'velocity'"):
        evaluation.result(None, descriptors=["timing", "colour"])
