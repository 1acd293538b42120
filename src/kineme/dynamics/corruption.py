"""The paper's two temporal corruptions of a clip (A.7)."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from kineme.arrays import Array

Corruption: TypeAlias = Callable[[Array, np.random.Generator], Array]
"""Maps a clip's frames (time, ...) to its corrupted frames, whose count may differ."""


def drop_frames(frames: Array, rng: np.random.Generator, fraction: float) -> Array:
    """Remove random frames, and preserve the order of the rest. At least one frame remains.

    Parameters
    ----------
    frames
        Shape (time, ...).
    rng
        Selects the frames.
    fraction
        The fraction of frames to remove, from 0 to 1.
    """
    remaining_count = max(1, round(len(frames) * (1 - fraction)))
    return np.asarray(frames[np.sort(rng.choice(len(frames), remaining_count, replace=False))])


def insert_shuffled(frames: Array, rng: np.random.Generator, pairs: int) -> Array:
    """Between each two consecutive frames, insert pairs of frames made of their shuffled pixels.

    Parameters
    ----------
    frames
        Shape (time, ...).
    rng
        Shuffles the pixels.
    pairs
        Number of pairs to insert in each gap. Each pair holds exactly the pixels of both neighbors.
    """
    pixels = frames.reshape(len(frames), -1)
    neighbor_pixels = np.hstack([pixels[:-1], pixels[1:]])
    shuffled_pairs = [rng.permuted(neighbor_pixels, axis=1) for _ in range(pairs)]
    interleaved = np.hstack([pixels[:-1], *shuffled_pairs]).reshape(-1, *frames.shape[1:])
    return np.concatenate([interleaved, frames[-1:]])


CLEAN = "clean"
CORRUPTIONS: dict[str, Corruption] = {
    CLEAN: lambda frames, rng: frames,
    "40% dropped": partial(drop_frames, fraction=0.4),
    "80% dropped": partial(drop_frames, fraction=0.8),
    "2 inserted": partial(insert_shuffled, pairs=1),
    "4 inserted": partial(insert_shuffled, pairs=2),
}
"""The conditions that an analysis tests. The names are keys of its JSON output."""
