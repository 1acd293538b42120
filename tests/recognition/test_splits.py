from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kineme import Clip
from kineme.io.dataset import Example
from kineme.recognition.splits import assign_validation_folds, plan_cross_validation


def make_examples(subjects):
    return [Example(Clip(Path("a")), "a", subject=subject) for subject in subjects]


@given(st.integers(0, 999), st.sampled_from([0, 1, 3, 25]), st.sampled_from([None, 1, 3]))
def test_no_subject_or_recording_is_on_both_sides(seed, subject_count, shots):
    rng = np.random.default_rng(seed)
    classes, recordings = rng.integers(4, size=80), rng.integers(40, size=80)
    subjects = recordings % max(subject_count, 1)
    examples = make_examples(f"s{subject}" if subject_count else None for subject in subjects)
    splits = plan_cross_validation(examples, list(map(str, recordings)), classes, seed)
    assert splits.holds_out_subjects == (subject_count > 1)
    assert sorted(np.concatenate([test for _, test in splits.folds])) == list(range(80))
    for train, test in splits.draw_splits(classes, shots, 6, seed):
        assert not set(recordings[train]) & set(recordings[test])
        assert subject_count < 2 or not set(subjects[train]) & set(subjects[test])
        assert shots is None or np.bincount(classes[train]).max() == shots


def test_subjects_that_share_a_recording_share_a_fold():
    splits = plan_cross_validation(make_examples("aabbcc"), list("133456"), np.arange(6) % 2, 0)
    assert sorted(test.tolist() for _, test in splits.folds) == [[0, 1, 2, 3], [4, 5]]


@given(st.integers(0, 999), st.integers(1, 12))
def test_every_validation_fold_leaves_training_clips_of_every_class(seed, subject_count):
    rng = np.random.default_rng(seed)
    classes = np.repeat(range(4), rng.integers(1, 6, 4))
    groups = rng.integers(subject_count, size=len(classes))
    folds = assign_validation_folds(classes, groups, 5, seed)
    for fold in set(folds) - {-1}:
        assert set(classes[folds != fold]) == {0, 1, 2, 3}
