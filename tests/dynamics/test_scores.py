"""Corruption, generalisation, decoding, clustering, input gap and traces, on constructed data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme.dynamics.clustering import clustering
from kineme.dynamics.corruption import drop_frames, insert_shuffled
from kineme.dynamics.decoding import compute_held_out_accuracy, svm_robustness
from kineme.dynamics.generalisation import Axis, generalisation
from kineme.dynamics.input_gap import input_gap
from kineme.dynamics.stepping import compute_position_error_px
from kineme.dynamics.traces import compute_median_error_px, salience_trace
from kineme.simulate.stimuli import Stimuli


@given(st.integers(1, 30), st.floats(0, 1))
def test_drop_frames_preserves_order(length, fraction):
    remaining = drop_frames(np.arange(length), np.random.default_rng(0), fraction)
    assert abs(len(remaining) - length * (1 - fraction)) <= 1
    assert len(remaining) > 0
    assert (np.diff(remaining) > 0).all()


@given(st.integers(1, 6), st.integers(1, 3))
def test_inserted_frames_are_permutations_of_neighbor_pixels(length, pair_count):
    frames = np.arange(length * 12).reshape(length, 3, 4)
    corrupted = insert_shuffled(frames, np.random.default_rng(0), pair_count)
    period = 1 + 2 * pair_count
    np.testing.assert_array_equal(corrupted[::period], frames)
    for index in range(length - 1):
        for pair in corrupted[index * period + 1 : (index + 1) * period].reshape(pair_count, -1):
            np.testing.assert_array_equal(np.sort(pair), frames[index : index + 2].ravel())
            assert (np.diff(pair) < 0).any()


def test_generalisation_map_of_model_that_lags_and_fails_at_high_speed():
    def generate_stimuli(rng, clip_count, length, *, hold, speed):
        classes = np.tile(np.arange(length) // hold, (clip_count, 1))
        frames = classes + 100 if speed[0] > 2 else classes
        return Stimuli(frames, {"a": classes})

    result = generalisation(
        {"lagging": lambda frames: {"a": np.roll(frames, 2, axis=1)}},
        generate_stimuli,
        Axis("hold", "hold", (4, 10), (10, 10)),
        Axis("speed", "speed", (1, 2, 3), (1, 2), is_range=True),
        length=20,
    )
    np.testing.assert_allclose(result.maps[0].all_frames, [[0.5, 0.5, 0], [0.8, 0.8, 0]])
    np.testing.assert_allclose(result.maps[0].settled, [[1, 1, 0], [1, 1, 0]])
    assert result.unseen_mask.tolist() == [[True, True, True], [False, False, True]]


def test_position_error_wraps_around_frame():
    predictions = {"x": np.array([41]), "y": np.array([10])}
    targets = {"x": np.array([2]), "y": np.array([14])}
    assert compute_position_error_px(predictions, targets, np.array([True])) == 5


def test_decoder_is_never_trained_on_its_test_clips():
    def train_leak_detector(training_features, classes):
        return lambda features: np.where(np.isin(features, training_features), 0, 1)

    clips = np.arange(6)
    folds = [(clips[:3], clips[3:]), (clips[3:], clips[:3])]
    accuracy = compute_held_out_accuracy(
        train_leak_detector, clips, {"clean": clips}, np.ones(6), folds
    )
    assert accuracy == {"clean": 1}


def test_class_swapping_corruption_affects_only_decoder_trained_on_clean_clips():
    true_classes = np.arange(20) % 2
    clean = true_classes[:, None] + np.random.default_rng(0).normal(0, 0.05, (20, 3))
    folds = [(np.arange(12), np.arange(12, 20))]
    result = svm_robustness({"clean": clean, "swapped": 1 - clean}, true_classes, folds)
    assert result.trained_on_clean == {"clean": 1, "swapped": 0}
    assert result.trained_on_corrupted == {"clean": 1, "swapped": 1}


def test_clusters_agree_with_true_classes_and_not_with_permuted_ones():
    rng, true_classes = np.random.default_rng(0), np.arange(30) % 3
    features = np.array([0, 9, 1])[true_classes, None] + rng.normal(0, 0.05, (30, 4))
    result = clustering(features, true_classes)
    assert result.adjusted_rand_index == 1
    assert sorted(result.linkage[0, :2]) == [0, 2]
    assert result.distances[:10, :10].max() < result.distances[:10, 10:].min()
    assert abs(clustering(features, rng.permutation(true_classes)).adjusted_rand_index) < 0.2


def test_input_gap_matches_closed_form():
    reference, resampled, shifted = np.random.default_rng(0).normal(size=(3, 200, 16, 1, 1)) * 0.1
    result = input_gap({"reference": reference, "resampled": resampled, "shifted": shifted + 1})
    assert result.gaps["resampled"] < 0.3
    assert result.gaps["shifted"] == pytest.approx(4 / (0.1 * np.sqrt(3)), rel=0.15)


def test_salience_trace_skips_empty_frames():
    frames = np.zeros((3, 42, 42), np.uint8)
    frames[1:, 9:12, 29:32] = 1
    trace = salience_trace(lambda _: {"x": np.full((1, 3), 33), "y": np.full((1, 3), 14)}, frames)
    assert trace.centroid.tolist() == [[30, 10]] * 2
    assert compute_median_error_px([trace]) == 5
