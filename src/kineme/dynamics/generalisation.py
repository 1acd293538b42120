"""Scores over a grid of stimulus conditions, inside and outside of pretraining (figure 3f-h)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats
from kineme.dynamics.stepping import (
    POSITION_READOUTS,
    FramePredictor,
    Targets,
    compute_accuracy,
    compute_position_error_px,
    compute_settled_mask,
    compute_target_mask,
)
from kineme.simulate.stimuli import Stimuli

POSITION_ERROR = "position error (px)"
"""The measure that replaces the accuracies of the readouts "x" and "y"."""


@dataclass(frozen=True)
class Axis:
    """One varied parameter of a stimulus function.

    Attributes
    ----------
    title
        The axis label.
    keyword
        The parameter's name.
    values
        The values to test.
    trained
        The smallest and the largest value that occurred in pretraining.
    is_range
        Whether the parameter is a range, in which case each value is passed as (value, value).
    """

    title: str
    keyword: str
    values: tuple[float, ...]
    trained: tuple[float, float]
    is_range: bool = False

    @property
    def trained_mask(self) -> Array:
        """Whether each of `values` lies in the range of pretraining."""
        minimum, maximum = self.trained
        return np.array([minimum <= value <= maximum for value in self.values])

    def make_keywords(self, index: int) -> dict[str, object]:
        """Return the keyword argument that sets the parameter to one of its values.

        Parameters
        ----------
        index
            An index into `values`.
        """
        value = self.values[index]
        return {self.keyword: (value, value) if self.is_range else value}


@dataclass(frozen=True)
class ScoreMap:
    """The scores of one model on one measure, over the grid of conditions.

    Attributes
    ----------
    model
        The model's name.
    measure
        A readout's name, for its accuracy from 0 to 1, or `POSITION_ERROR`, in pixels.
    all_frames, settled
        Scores (rows, columns) over all frames with a target, and over the settled frames. A cell
        without such frames is NaN.
    """

    model: str
    measure: str
    all_frames: Floats
    settled: Floats


@dataclass(frozen=True)
class Generalisation:
    """The score maps of several models.

    Attributes
    ----------
    rows, columns
        The two axes of the grid.
    maps
        One map per measure and model, sorted by measure.
    """

    rows: Axis
    columns: Axis
    maps: list[ScoreMap]

    @property
    def unseen_mask(self) -> Array:
        """Whether each cell (rows, columns) lies outside the conditions of pretraining."""
        return ~np.outer(self.rows.trained_mask, self.columns.trained_mask)


def generalisation(
    models: Mapping[str, FramePredictor],
    stimuli: Callable[..., Stimuli],
    rows: Axis,
    columns: Axis,
    *,
    clips: int = 48,
    length: int = 50,
    seed: int = 0,
) -> Generalisation:
    """Score each model on the same new clips, for each combination of two stimulus parameters.

    Parameters
    ----------
    models
        By name, functions from frames (clips, time, ...) to each readout's classes (clips, time).
    stimuli
        The stimulus function, called as `stimuli(rng, clips, length, **keywords)`.
    rows, columns
        The two parameters to vary.
    clips
        Number of clips per cell.
    length
        Number of frames per clip.
    seed
        Seed of the stimuli.
    """
    shape = (len(rows.values), len(columns.values))
    maps: dict[tuple[str, str], ScoreMap] = {}

    def get_map(model: str, measure: str) -> ScoreMap:
        if (model, measure) not in maps:
            all_frames, settled = np.full(shape, np.nan), np.full(shape, np.nan)
            maps[model, measure] = ScoreMap(model, measure, all_frames, settled)
        return maps[model, measure]

    for row, column in np.ndindex(shape):
        keywords = rows.make_keywords(row) | columns.make_keywords(column)
        batch = stimuli(np.random.default_rng([seed, 4, row, column]), clips, length, **keywords)
        target_mask = compute_target_mask(batch.targets)
        settled_mask = compute_settled_mask(batch.targets)
        for model, predict in models.items():
            predictions = predict(batch.frames)
            for measure, score in _compute_scores(predictions, batch.targets, target_mask).items():
                get_map(model, measure).all_frames[row, column] = score
            for measure, score in _compute_scores(predictions, batch.targets, settled_mask).items():
                get_map(model, measure).settled[row, column] = score
    sorted_maps = sorted(maps.values(), key=lambda score_map: score_map.measure)
    return Generalisation(rows, columns, sorted_maps)


def _compute_scores(predictions: Targets, targets: Targets, mask: Array) -> dict[str, float]:
    """Return each readout's accuracy, with one position error in place of "x" and "y"."""
    scores = compute_accuracy(predictions, targets, mask)
    position_error_px = compute_position_error_px(predictions, targets, mask)
    if position_error_px is not None:
        scores = {name: score for name, score in scores.items() if name not in POSITION_READOUTS}
        scores[POSITION_ERROR] = position_error_px
    return scores
