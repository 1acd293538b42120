"""The limits on the size of a training set, and the fit of any adapter within them."""

from collections.abc import Mapping

import numpy as np

from kineme.arrays import Array, Integers
from kineme.errors import InputError
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import Adapter, BatchAdapter, DistanceFunction, KernelPriors

# benchmarks/recognition_scale.py measures the time and memory behind these limits.
MAX_DENSE_CLIPS = 5000
"""The most clips whose distances are all held in memory, which takes 100 MB per descriptor."""
MAX_TRAINING_CLIPS = 50_000
"""The largest training set of a `BatchAdapter`."""
CLIP_BATCH_SIZE = 1000
"""How many clips are processed together, which bounds the memory of temporary arrays."""

_SAMPLE_RUN_LENGTH = 4
"""Clips of one class that are sampled together, so that many classes do not get one each."""
_INDUCING_INDICES_KEY = "landmarks"
"""The key of the inducing points, in the state of a stored model that has a Nyström fit."""


def fit_adapter(
    adapter: Adapter,
    compute_distances: DistanceFunction,
    classes: Integers,
    groups: Integers,
    seed: int,
    *,
    groups_are_subjects: bool,
    priors: KernelPriors | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Array]:
    """Fit `adapter`, in batches if it is a `BatchAdapter`, and return its state.

    Parameters
    ----------
    adapter
        The classifier to fit.
    compute_distances, classes, groups, seed, groups_are_subjects, priors, progress
        As in `BatchAdapter.fit_in_batches`.

    Raises
    ------
    InputError
        If there are more clips than `adapter` supports.
    """
    validate_clip_count(adapter, len(classes))
    if isinstance(adapter, BatchAdapter):
        return adapter.fit_in_batches(
            compute_distances,
            classes,
            groups,
            seed,
            groups_are_subjects=groups_are_subjects,
            priors=priors,
            progress=progress,
        )
    all_indices = np.arange(len(classes))
    distances = compute_distances(all_indices, all_indices)
    return adapter.fit(
        distances, classes, groups, seed, groups_are_subjects=groups_are_subjects, priors=priors
    )


def validate_clip_count(adapter: Adapter, clip_count: int) -> None:
    """Raise `InputError` if `adapter` cannot be trained on `clip_count` clips."""
    if isinstance(adapter, BatchAdapter):
        max_count, remedy = MAX_TRAINING_CLIPS, "Use fewer clips."
    else:
        max_count = MAX_DENSE_CLIPS
        remedy = f"Use fewer clips, or `recipe='default'`, which takes {MAX_TRAINING_CLIPS}."
    if clip_count > max_count:
        raise InputError(f"{clip_count} clips are more than the limit of {max_count}", remedy)


def get_reference_indices(state: Mapping[str, Array]) -> Integers | slice:
    """Return the training clips that an adapter with `state` compares a new clip with.

    They are all of them, except in a stored model that has inducing points.
    """
    return state.get(_INDUCING_INDICES_KEY, slice(None))


def select_sample(classes: Integers, count: int, seed: int) -> Integers:
    """Select clips at random, from the classes in rotation, and return them in ascending order.

    Parameters
    ----------
    classes
        The class index of each clip, with shape (clips,).
    count
        The maximum number of clips to select.
    seed
        The seed of the order of the classes, and of the clips within each.

    Examples
    --------
    >>> classes = np.repeat([0, 1], [90, 8])
    >>> np.bincount(classes[select_sample(classes, 30, seed=0)]).tolist()
    [22, 8]
    """
    if len(classes) <= count:
        return np.arange(len(classes))
    rng = np.random.default_rng(seed)
    order = np.lexsort([rng.permutation(len(classes)), classes])
    rank_in_class = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    class_ranks = rng.permutation(classes.max() + 1)[classes[order]]
    return np.sort(order[np.lexsort([class_ranks, rank_in_class // _SAMPLE_RUN_LENGTH])[:count]])


def split_into_batches(indices: Integers, batch_size: int = CLIP_BATCH_SIZE) -> list[Integers]:
    """Split `indices` into consecutive batches of at most `batch_size`."""
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
