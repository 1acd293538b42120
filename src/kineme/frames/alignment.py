"""Alignments: strategies that convert the subject's part of a recording to binary frames."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from kineme.arrays import Bytes, Integers
from kineme.frames.binning import bin_events, bin_video, resample_frames
from kineme.frames.denoising import (
    despeckle_video,
    estimate_noise_threshold,
    normalize_exposure,
    remove_isolated_events,
)
from kineme.frames.motion import compute_motion_map
from kineme.io.recordings import Box, Events, Recording
from kineme.parts import part, stored_keys
from kineme.runtime.jit import jit_compile

COARSE_SIDE = 42
FINE_SIDE = 128
"""Cells along each side of the paper's st1 and st2 frames (its section A.2)."""

_UNIT_BOX = Box(0, 0, 1, 1)
_MAX_EVENT_THRESHOLD = 100
"""Events per cell. It must stay below 127, where `bin_events` saturates."""
_MAX_INT16_THRESHOLD = 30_000
"""Keeps a threshold within the range of int16."""


@dataclass(frozen=True)
class AlignedFrames:
    """The input of the motion modules.

    Parameters
    ----------
    views
        Binary frames (time, ..., rows, columns) by view name.
    crop_box
        The area that the views cover, in fractions of the square around the subject's box.
    """

    views: dict[str, Bytes]
    crop_box: Box = _UNIT_BOX

    def mirror_horizontally(self) -> Self:
        """Return the left-right mirror image. The frames are not copied."""
        views = {name: frames[..., ::-1] for name, frames in self.views.items()}
        crop_box = self.crop_box._replace(x=1 - self.crop_box.x - self.crop_box.width)
        return type(self)(views, crop_box)


class Alignment(Protocol):
    """The interface of an alignment strategy."""

    def remove_noise(self, recording: Recording) -> Recording:
        """Return `recording` without sensor noise. This runs before the subject is located."""

    def align_recording(self, recording: Recording, box: Box) -> AlignedFrames:
        """Convert a recording to binary frames.

        Parameters
        ----------
        recording
            The output of `remove_noise`.
        box
            The subject's box, in source pixels.
        """


@part("signed-changes")
@stored_keys(
    side="side",
    period_s="period_s",
    min_intensity_change="floor",
    trim_fraction="tail",
    margin_fraction="margin",
    min_size_fraction="least",
    support_window_s="support_s",
    removes_hot_pixels="removes_hot_pixels",
)
@dataclass(frozen=True)
class SignedChangeAlignment:
    """The default alignment: the cells that became brighter or darker, cropped to the motion.

    The view "changes" (time, 2, side, side) has the brighter cells in channel 0 and the darker in
    channel 1. The view "departure" (time, side, side) has the cells that differ from the first
    frame, so it shows a held pose.

    Parameters
    ----------
    side
        The number of cells along each side of a frame.
    period_s
        The frame period, in seconds. A video with a longer period keeps its own.
    min_intensity_change
        The gray levels that a video cell's change must exceed. Noisy video raises the threshold.
    trim_fraction
        The fraction of the motion that the crop ignores on each side.
    margin_fraction
        The fraction by which the side of the crop is then increased.
    min_size_fraction
        The minimum side of the crop, as a fraction of the square around the subject's box.
    support_window_s
        An event is noise unless a neighboring pixel fired within this many seconds before it.
    removes_hot_pixels
        Whether to remove pixels that fire far more than their neighbors. It is False in stored
        models that lack this setting.
    """

    side: int = 96
    period_s: float = 1 / 15
    min_intensity_change: int = 6
    trim_fraction: float = 0.015
    margin_fraction: float = 0.15
    min_size_fraction: float = 0.35
    support_window_s: float = 0.05
    removes_hot_pixels: bool = False

    def remove_noise(self, recording: Recording) -> Recording:
        """Remove isolated events or video speckle from `recording`."""
        if isinstance(recording, Events):
            return remove_isolated_events(
                recording, self.support_window_s, removes_hot_pixels=self.removes_hot_pixels
            )
        return despeckle_video(recording)

    def align_recording(self, recording: Recording, box: Box) -> AlignedFrames:
        """Implement `Alignment.align_recording`."""
        crop = square = box.to_square()
        motion_box = compute_motion_map(recording, box).compute_bounding_box(self.trim_fraction)
        if motion_box is not None:
            crop = motion_box.to_square(self.margin_fraction, self.min_size_fraction * square.width)
        if isinstance(recording, Events):
            counts = bin_events(recording, crop, self.side, self.period_s).view(np.int8)
            differences: Integers = (counts[:, 1] - counts[:, 0]).astype(np.int16)
            # An edge that crosses a cell fires a whole row of its pixels, so the threshold grows
            # with the cell size.
            threshold = min(_MAX_EVENT_THRESHOLD, round(crop.width / self.side / 3))
            departure_threshold = 2 * threshold + 1
        else:
            frames = normalize_exposure(
                bin_video(recording, crop, self.side, self.period_s, repeat_frames=False)
            )
            differences = frames[1:] - frames[:-1]
            threshold = max(self.min_intensity_change, round(estimate_noise_threshold(frames)))
            departure_threshold = 5 * threshold // 2
        changes = np.empty((len(differences), 2, self.side, self.side), np.uint8)
        departure = np.empty(differences.shape, np.uint8)
        cell_count = self.side**2
        _threshold_differences(
            differences.reshape(-1, cell_count),
            min(threshold, _MAX_INT16_THRESHOLD),
            min(departure_threshold, _MAX_INT16_THRESHOLD),
            np.zeros(cell_count, np.int16),
            changes.reshape(-1, 2, cell_count),
            departure.reshape(-1, cell_count),
        )
        relative_crop = np.subtract(crop, (square.x, square.y, 0, 0)) / square.width
        views = {"changes": changes, "departure": departure}
        return AlignedFrames(views, Box(*relative_crop.tolist()))


@part("two-scale")
@stored_keys(
    event_period_s="event_period_s",
    video_period_s="video_period_s",
    coarse_core="coarse_core",
    fine_core="fine_core",
    percentile="percentile",
    min_intensity_change="floor",
)
@dataclass(frozen=True)
class TwoScaleAlignment:
    """The paper's alignment (A.2), with views "coarse" (time, 42, 42) and "fine" (time, 128, 128).

    Events pass through the ST-core. Video is differenced against its last frame and thresholded.

    Parameters
    ----------
    event_period_s, video_period_s
        The frame period for each kind of recording, in seconds.
    coarse_core, fine_core
        The last four arguments of `apply_st_core` for each view.
    percentile
        A video difference must exceed this percentile (0 to 100) of the clip's differences.
    min_intensity_change
        It must also exceed this many gray levels, or the noise of a static clip would be motion.
    """

    event_period_s: float = 0.05
    video_period_s: float = 1 / 15
    coarse_core: tuple[int, int, int, int] = (3, 2, 3, 2)
    fine_core: tuple[int, int, int, int] = (1, 1, 2, 2)
    percentile: float = 95.0
    min_intensity_change: int = 10

    def remove_noise(self, recording: Recording) -> Recording:
        """Return `recording` unchanged, since the ST-core is this alignment's noise filter."""
        return recording

    def align_recording(self, recording: Recording, box: Box) -> AlignedFrames:
        """Implement `Alignment.align_recording`."""
        if isinstance(recording, Events):
            # An edge that crosses a cell fires a whole row of its pixels.
            min_count = max(1, round(box.to_square().width / FINE_SIDE))
            counts = bin_events(recording, box, FINE_SIDE, self.event_period_s)
            frames = (counts[:, 0] + counts[:, 1] >= min_count).view(np.uint8)
            coarse = apply_st_core(frames[:, 1:-1, 1:-1], *self.coarse_core)
            fine = apply_st_core(frames, *self.fine_core)
        else:
            frames = bin_video(recording, box, FINE_SIDE, self.video_period_s)
            coarse_frames = resample_frames(frames, Box(0, 0, FINE_SIDE, FINE_SIDE), COARSE_SIDE)
            coarse, fine = self._binarize_video(coarse_frames), self._binarize_video(frames)
        return AlignedFrames({"coarse": coarse, "fine": fine})

    def _binarize_video(self, frames: Bytes) -> Bytes:
        """Threshold the absolute difference between each frame and the last."""
        differences = np.maximum(frames, frames[-1]) - np.minimum(frames, frames[-1])
        histogram = sum(np.bincount(frame.ravel(), minlength=256) for frame in differences)
        rank = differences.size * self.percentile / 100
        threshold = max(int(np.searchsorted(np.cumsum(histogram), rank)), self.min_intensity_change)
        return np.asarray(differences > threshold).view(np.uint8)


def apply_st_core(
    frames: Bytes,
    spatial_window: int,
    spatial_threshold: int,
    temporal_window: int,
    temporal_threshold: int,
) -> Bytes:
    """Apply the paper's spatiotemporal core (equations 7 and 8).

    Parameters
    ----------
    frames
        Binary frames (time, rows, columns).
    spatial_window
        The side of a block, in cells. It must divide the numbers of rows and columns.
    spatial_threshold
        A block is active if at least this many of its cells are set.
    temporal_window
        The number of frames, up to and including the current one, over which activity is summed.
    temporal_threshold
        An output is set if its block was active in at least this many of those frames.

    Returns
    -------
    Bytes
        Binary frames (time, rows / spatial_window, columns / spatial_window).

    Examples
    --------
    >>> apply_st_core(np.ones((3, 2, 2), np.uint8), 2, 4, 2, 2).ravel().tolist()
    [0, 1, 1]
    """
    phases = [slice(offset, None, spatial_window) for offset in range(spatial_window)]
    row_sums = np.add.reduce([frames[:, phase] for phase in phases], dtype=np.uint8)
    block_sums = np.add.reduce([row_sums[:, :, phase] for phase in phases], dtype=np.uint8)
    is_active = (block_sums >= spatial_threshold).view(np.uint8)
    active_counts = is_active.copy()
    for lag in range(1, temporal_window):
        active_counts[lag:] += is_active[:-lag]
    return np.asarray(active_counts >= temporal_threshold).view(np.uint8)


@jit_compile
def _threshold_differences(
    differences: Integers,
    threshold: int,
    departure_threshold: int,
    totals: Integers,
    changes: Bytes,
    departure: Bytes,
) -> None:
    """Fill `changes` from `differences` (time, cells), and `departure` from their running sum."""
    max_difference, max_total = np.int16(threshold), np.int16(departure_threshold)
    for time in range(len(differences)):
        for cell in range(len(totals)):
            changes[time, 0, cell] = differences[time, cell] > max_difference
        for cell in range(len(totals)):
            changes[time, 1, cell] = differences[time, cell] < np.int16(-max_difference)
        for cell in range(len(totals)):
            totals[cell] += differences[time, cell]
            departure[time, cell] = np.int16(abs(totals[cell])) > max_total
