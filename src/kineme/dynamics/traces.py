"""The positions that the salience module reports for real clips (figure 9)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.dynamics.stepping import POSITION_READOUTS, FramePredictor
from kineme.simulate.stimuli import SIZE

_MIN_ACTIVE_PIXELS = 5
"""A frame with fewer active pixels counts as empty."""


@dataclass(frozen=True)
class SalienceTrace:
    """Positions (frames, 2) as x and y in pixels, for the frames of one clip that are not empty.

    Attributes
    ----------
    focus
        The position that the module predicts.
    centroid
        The centroid of the active pixels.
    """

    focus: Floats
    centroid: Floats


def salience_trace(predict: FramePredictor, frames: Bytes) -> SalienceTrace:
    """Compute the predicted position and the centroid for each frame of a clip that is not empty.

    Parameters
    ----------
    predict
        Maps frames (clips, time, 42, 42) to the classes (clips, time) of the readouts "x" and "y".
    frames
        The clip's binary frames (time, 42, 42).
    """
    predictions = predict(frames[None])
    focus = np.stack([predictions[name][0] for name in POSITION_READOUTS], axis=1)
    pixel_counts = frames.sum(axis=(1, 2))
    is_active = pixel_counts >= _MIN_ACTIVE_PIXELS
    x_sums = frames.sum(axis=1) @ np.arange(SIZE)
    y_sums = frames.sum(axis=2) @ np.arange(SIZE)
    centroid = np.stack([x_sums, y_sums], axis=1)[is_active] / pixel_counts[is_active, None]
    return SalienceTrace(focus[is_active], centroid)


def compute_median_error_px(traces: Sequence[SalienceTrace]) -> float | None:
    """Return the median distance between focus and centroid, or None if no trace has a frame.

    Parameters
    ----------
    traces
        One or more traces, whose frames are pooled.
    """
    errors_px = np.concatenate([np.hypot(*(trace.focus - trace.centroid).T) for trace in traces])
    return float(np.median(errors_px)) if len(errors_px) else None
