"""Descriptors, which reduce the module outputs of a clip of any length to a fixed-length vector.

`Occupancy` and `ReadoutCode` are the paper's (A.3). The others pool the motion field for the
recipe `motion`. Their constants were tuned on the development data as part of that recipe, and
stored models depend on their values.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.frames.motion import compute_quantiles
from kineme.modules.tiling import TILE_STRIDE_PX
from kineme.parts import part, stored_keys
from kineme.recognition.field_channels import CHANNEL_FUNCTIONS
from kineme.recognition.field_pooling import (
    TileGroups,
    compute_motion_coordinates,
    compute_phase_weights,
    compute_soft_bins,
    pool_entries,
)
from kineme.recognition.module_outputs import ModuleOutputs, ModuleRunSpec, get_required_runs
from kineme.recognition.motion_field import (
    MotionField,
    compute_direction_responses,
    compute_norms,
    get_mirrored_directions,
)

TILE_RUN = ModuleRunSpec("tile", "changes")
"""The run that gives the motion field."""

_MIN_FRAME_MOTION_PX = 1e-3
"""Added to each frame's motion, so that a static clip has bins of equal time."""
_MOTION_GRID_SPAN_SD = 3.3
"""The distance between a grid's outer cell centers, in standard deviations of the motion."""
_SUBJECT_GRID_SCALE = 1.15
"""The width of the subject's square, divided by the distance between the outer cell centers."""
_CELL_REGULARIZER = 0.3
"""Added to a cell's total before it is normalized, as a fraction of the mean total."""

_FRAME_REGULARIZER = 0.3
"""Added to a frame's total before it is normalized, as a fraction of the mean total."""
_TRACK_GRID_SPAN_TILES = 9
"""The distance between the outer cell centers of a grid that follows the motion."""

_RHYTHM_DIRECTION_COUNT = 8
_AMOUNT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 1)
_AMOUNT_QUANTILE_WEIGHT = 0.4
"""The weight of each quantile, relative to that of a total."""


class Descriptor(Protocol):
    """A feature extractor. To be saved in a model, it must be registered with `parts.part`."""

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        """The runs that `compute_features` requests. A model file stores their modules."""

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return a vector of the same length for the `outputs` of any clip."""


@part("occupancy")
@stored_keys(view="view", normalize="normalize")
@dataclass(frozen=True)
class Occupancy:
    """The number of frames in which each pixel is active (equation 9).

    Parameters
    ----------
    view
        One of the alignment's views, or "focus".
    normalize
        Whether the counts are divided by their sum and square-rooted, for invariance to duration.
    """

    view: str
    normalize: bool = False

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        return get_required_runs(self.view)

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return the counts of `outputs`, flattened from (rows, columns)."""
        counts = np.asarray(outputs.get_frames(self.view).sum(axis=0, dtype=np.float32)).ravel()
        return _apply_hellinger_map(counts) if self.normalize else counts


@part("readout-code")
@stored_keys(
    module="module",
    readouts="readouts",
    view="view",
    reverse="reverse",
    bins="bins",
    bin_by_motion="bin_by_motion",
)
@dataclass(frozen=True)
class ReadoutCode:
    """A module's class probabilities, averaged in time bins (equations 10 to 12).

    Parameters
    ----------
    module
        The name of a bundled module, or a key of the recipe's `modules`.
    readouts
        The names of the readouts whose probabilities are concatenated.
    view
        One of the alignment's views, or "focus".
    reverse
        Whether the module receives the frames in reverse order.
    bins
        The number of time bins.
    bin_by_motion
        If False, the bins hold equal time. If True, they overlap and hold equal motion, measured as
        the pixels that differ from the previous frame. Frames are then weighted by their motion,
        and the means are square-rooted.
    """

    module: str
    readouts: tuple[str, ...]
    view: str = "coarse"
    reverse: bool = False
    bins: int = 6
    bin_by_motion: bool = False

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        return (ModuleRunSpec(self.module, self.view, self.reverse), *get_required_runs(self.view))

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return the mean probabilities of `outputs`, flattened from (bins, classes)."""
        run = ModuleRunSpec(self.module, self.view, self.reverse)
        probabilities = np.hstack([outputs.get_probabilities(run, name) for name in self.readouts])
        if not self.bin_by_motion:
            return average_time_bins(probabilities, self.bins).ravel()
        frames = outputs.get_input_frames(run)
        frame_count = len(frames)
        motion = np.full(frame_count, _MIN_FRAME_MOTION_PX, np.float32)
        motion[1:] += np.count_nonzero(frames[1:] != frames[:-1], axis=(1, 2))
        phases = compute_phase_weights(np.arange(frame_count), motion, frame_count, 1.0, self.bins)
        weights = phases * motion
        means = weights @ probabilities / (weights.sum(axis=1, keepdims=True) + 1e-9)
        return np.asarray(np.sqrt(means)).ravel()


@part("field-histogram")
@stored_keys(
    channel="channel",
    reference_frame="frame",
    grid_size="grid",
    phase_count="phases",
    motion_time_weight="pace",
    weight_by_speed="fast",
    normalize_cells="evenly",
    mirror_invariant="either_side",
    normalize_frames="normalize_frames",
)
@dataclass(frozen=True)
class FieldHistogram:
    """A soft histogram of one channel of the motion field, over phases and a spatial grid.

    Parameters
    ----------
    channel
        "direction" or "speed" for a tile's class probabilities; "turning" for its direction paired
        with the direction nearby three frames later; "shear" for its velocity minus that of its
        neighborhood; "velocity" for its direction paired with its speed; "acceleration" for the
        change of the velocity nearby; "limb" for its direction paired with that in which the limb
        points; "state" for its rectified state; "edge" for the orientation of the changed pixels;
        "departure" for the pixels that differ from the first frame.
    reference_frame
        "motion" centers and scales the grid on the motion, for invariance to position and distance.
        "subject" fixes it to the subject's box, which preserves side and extent. "track" follows
        the fastest motion from frame to frame, which shows the shape of a hand wherever it is.
    grid_size
        The number of rows and of columns of the grid.
    phase_count
        The number of phases into which the clip is divided.
    motion_time_weight
        With 1, every phase holds equal motion, for invariance to speed and pauses. With 0, every
        phase holds equal time.
    weight_by_speed
        Whether a tile is weighted by its speed as well as its active pixel count.
    normalize_cells
        Whether each cell is divided by its total, so that weak and strong motion count alike.
    mirror_invariant
        Whether the left-right mirror image is added, for gestures made with either hand. The
        redundant right half of the grid is then dropped. The channel "state" has no mirror image.
    normalize_frames
        Whether each frame is divided by its total, so that slow and fast parts count alike.
    """

    channel: Literal[
        "direction",
        "speed",
        "turning",
        "shear",
        "velocity",
        "acceleration",
        "limb",
        "state",
        "edge",
        "departure",
    ] = "direction"
    reference_frame: Literal["motion", "subject", "track"] = "motion"
    grid_size: int = 5
    phase_count: int = 6
    motion_time_weight: float = 0.7
    weight_by_speed: bool = False
    normalize_cells: bool = False
    mirror_invariant: bool = False
    normalize_frames: bool = False

    def __post_init__(self) -> None:
        if self.channel == "state" and self.mirror_invariant:
            cause = "the channel 'state' has no mirror image"
            raise InputError(cause, "Pass `mirror_invariant=False`.")
        if self.channel == "departure" and self.reference_frame == "track":
            cause = "the channel 'departure' cannot be pooled with `reference_frame='track'`"
            raise InputError(cause, "Use 'motion' or 'subject'.")

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        return (TILE_RUN,)

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return the histogram of `outputs`, flattened from (phases, rows, columns, values)."""
        field = outputs.get_motion_field(TILE_RUN)
        weights = field.motion_magnitude if self.weight_by_speed else field.active_pixel_count
        if self.normalize_frames:
            totals = field.sum_by_frame(weights)
            weights = (
                weights / (totals + _FRAME_REGULARIZER * totals.mean() + 1e-6)[field.frame_index]
            )
        phase_weights = compute_phase_weights(
            field.frame_index,
            weights,
            field.shape[0],
            float(self.motion_time_weight),
            self.phase_count,
        )
        column_coordinates, row_coordinates = self._compute_grid_coordinates(field, weights)
        column_bins = compute_soft_bins(column_coordinates, self.grid_size)
        row_bins = compute_soft_bins(row_coordinates, self.grid_size)
        if self.channel == "departure":
            histogram = _pool_pixels(
                outputs.get_frames("departure"), phase_weights, row_bins, column_bins
            )
            mirrored_order: Integers = np.arange(1)
        else:
            values, mirrored_order = CHANNEL_FUNCTIONS[self.channel](field)
            groups = field.tile_groups
            if self.reference_frame == "track":
                groups = TileGroups.from_cell_index(field.tracked_cell_index, len(groups.stops))
            histogram = pool_entries(
                groups, field.frame_index, weights, values, phase_weights, row_bins, column_bins
            )
        if self.mirror_invariant:
            histogram = histogram + histogram[:, :, ::-1].take(mirrored_order, axis=3)
            histogram = histogram[:, :, : (self.grid_size + 1) // 2]
        if self.normalize_cells:
            totals = histogram.sum(axis=-1, keepdims=True)
            histogram = histogram / (totals + _CELL_REGULARIZER * totals.sum() / totals.size + 1e-9)
        return _apply_hellinger_map(histogram)

    def _compute_grid_coordinates(
        self, field: MotionField, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Return the positions of the tile columns and rows, in cells from the grid's center."""
        _, row_count, column_count = field.shape
        grid_span = self.grid_size - 1
        if self.reference_frame == "motion":
            z_scores = compute_motion_coordinates(
                field.cell_index, weights, row_count, column_count
            )
            coordinates = z_scores * (grid_span / _MOTION_GRID_SPAN_SD)
            return coordinates[:column_count], coordinates[column_count:]

        if self.reference_frame == "track":
            columns, rows = (
                np.arange(count) - (count - 1) / 2 for count in (column_count, row_count)
            )
            cells_per_tile = grid_span / _TRACK_GRID_SPAN_TILES
            return cells_per_tile * columns, cells_per_tile * rows

        box, scale = field.crop_box, grid_span * _SUBJECT_GRID_SCALE
        column_fractions = box.x + (np.arange(column_count) + 0.5) / column_count * box.width
        row_fractions = box.y + (np.arange(row_count) + 0.5) / row_count * box.width
        return scale * (column_fractions - 0.5), scale * (row_fractions - 0.5)


@part("field-rhythm")
@stored_keys(lags="lags")
@dataclass(frozen=True)
class FieldRhythm:
    """The lagged co-occurrence of eight directions and rest, invariant to mirroring.

    Parameters
    ----------
    lags
        The lags, in frames.
    """

    lags: tuple[int, ...] = (1, 2, 3, 5, 8)

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        return (TILE_RUN,)

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return the co-occurrences in `outputs`, flattened from (lags, 9, 9)."""
        field = outputs.get_motion_field(TILE_RUN)
        weights = field.active_pixel_count * compute_norms(field.mean_direction)
        responses = compute_direction_responses(field.mean_direction, _RHYTHM_DIRECTION_COUNT)
        responses = responses * weights[:, None]
        motion = np.stack([field.sum_by_frame(response) for response in responses.T], axis=1)
        motion /= np.sqrt(motion.sum(axis=1, keepdims=True) + 1e-6)
        # Rest is half the amount by which a frame's motion falls below the clip's mean.
        frame_totals = motion.sum(axis=1)
        rest = np.maximum(frame_totals.mean() - frame_totals, 0) / 2
        series = np.column_stack([motion, rest])
        cooccurrences = np.array([series[:-lag].T @ series[lag:] for lag in self.lags])
        # Rest, the last column, is its own mirror image.
        mirrored_order = np.append(
            get_mirrored_directions(_RHYTHM_DIRECTION_COUNT), _RHYTHM_DIRECTION_COUNT
        )
        mirrored = cooccurrences[:, mirrored_order][:, :, mirrored_order]
        return _apply_hellinger_map(cooccurrences + mirrored)


@part("field-amount")
@stored_keys()
@dataclass(frozen=True)
class FieldAmount:
    """The magnitude and area of the motion, which the normalized histograms discard."""

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        return (TILE_RUN,)

    def compute_features(self, outputs: ModuleOutputs) -> Floats:
        """Return the logarithms of six quantiles of the motion in `outputs`, and three totals."""
        field = outputs.get_motion_field(TILE_RUN)
        frame_motion = field.sum_by_frame(field.motion_magnitude)
        active_tile_count = np.count_nonzero(np.bincount(field.cell_index))
        quantiles = compute_quantiles(frame_motion, _AMOUNT_QUANTILES)
        totals = [frame_motion.sum(), field.active_pixel_count.sum(), active_tile_count]
        return np.append(_AMOUNT_QUANTILE_WEIGHT * np.log1p(quantiles), np.log1p(totals))


def average_time_bins(series: Array, bin_count: int) -> Floats:
    """Average a series in equal time bins. A sample on a boundary is split between two bins.

    Parameters
    ----------
    series
        Shape (time, ...).
    bin_count
        The length of the first axis of the result.

    Examples
    --------
    >>> average_time_bins(np.array([0, 2, 4, 8]), 2).tolist()
    [1.0, 6.0]
    >>> average_time_bins(np.array([0, 3, 6]), 2).tolist()
    [1.0, 5.0]
    """
    sample_ends = np.arange(len(series)) + 1.0
    bin_edges = np.linspace(0, len(series), bin_count + 1)[:, None]
    overlaps = np.minimum(sample_ends, bin_edges[1:]) - np.maximum(sample_ends - 1, bin_edges[:-1])
    weights = overlaps.clip(0).astype(np.float32)
    sums = np.tensordot(weights, series.astype(np.float32, copy=False), 1)
    return np.asarray(sums * (bin_count / len(series)))


def _pool_pixels(
    frames: Bytes, phase_weights: Floats, row_bins: Floats, column_bins: Floats
) -> Floats:
    """Pool binary `frames` (time, rows, columns) as `pool_entries` pools one channel of tiles."""
    shape = row_bins.shape[1], column_bins.shape[1]
    # A word holds one row of a tile. The product sums its four bytes in the highest.
    words = np.ascontiguousarray(frames).view(np.uint32).reshape(-1, TILE_STRIDE_PX, shape[1])
    counts = (words[:, 0] + words[:, 1] + words[:, 2] + words[:, 3]) * np.uint32(0x01010101) >> 24
    maps = (phase_weights @ counts.astype(np.float32).reshape(len(frames), -1)).reshape(-1, *shape)
    return np.asarray(row_bins @ maps @ column_bins.T)[..., None]


def _apply_hellinger_map(histogram: Floats) -> Floats:
    """Return the flat square root of the normalized histogram, which suits Euclidean distance."""
    # Half precision is accurate enough, and halves the size of a model.
    return np.asarray(np.sqrt(histogram.ravel() / (histogram.sum() + 1e-9)), np.float16)
