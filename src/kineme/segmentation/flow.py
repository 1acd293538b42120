"""Where and in which direction a stream changes, cheaply enough to compute for every sample.

Motion is the normal flow of the blurred change map, so video and events give the same signal. The
constants were chosen on the development data. The templates of stored models depend on them.
"""

import numpy as np

from kineme.arrays import Floats
from kineme.runtime.jit import jit_compile

FLOW_CHANNEL_COUNT = 5
"""Rightward, downward, leftward and upward motion, and change of any kind."""
MIRRORED_CHANNELS = [2, 1, 0, 3, 4]
NO_FLOW = np.zeros((0, 2 + FLOW_CHANNEL_COUNT), np.float32)

_HALF_SATURATION_SPEED = 0.2
"""The speed, in cells per sample, at which a direction has half its full length."""
_CHANGE_WEIGHT = 0.09
_MIN_SQUARED_GRADIENT = 0.01
_BLUR_TAPS = np.array([0.08, 0.245, 0.35, 0.245, 0.08], np.float32)


class FlowEstimator:
    """Computes the sparse flow of consecutive change maps, on a grid of half their resolution."""

    def __init__(self) -> None:
        self._previous: Floats | None = None

    def estimate_flow(self, change_map: Floats) -> Floats:
        """Return a row per changed cell: its column, its row, and `FLOW_CHANNEL_COUNT` weights.

        Parameters
        ----------
        change_map
            The next result of `compute_change_map`, shape (rows, columns).
        """
        if not change_map.any():
            self._previous = None
            return NO_FLOW
        activity = _downsample_changes(change_map)
        blurred = _blur_image(activity)
        previous = blurred if self._previous is None else self._previous
        self._previous = blurred
        rows = np.empty((np.count_nonzero(activity), 2 + FLOW_CHANNEL_COUNT), np.float32)
        _compute_normal_flow(activity, previous, blurred, (previous + blurred) / 2, rows)
        return rows


@jit_compile
def _downsample_changes(change_map: Floats) -> Floats:
    """Sum the square roots of the changes in 2x2 blocks. The root lessens the role of contrast."""
    sums = np.zeros(((change_map.shape[0] + 1) // 2, (change_map.shape[1] + 1) // 2), np.float32)
    for y in range(change_map.shape[0]):
        for x in range(change_map.shape[1]):
            if change_map[y, x] > 0:
                sums[y // 2, x // 2] += np.sqrt(change_map[y, x])
    return sums


@jit_compile
def _blur_image(image: Floats) -> Floats:
    """Blur a sparse image. The result has a margin of three cells on each side."""
    blurred = np.zeros((image.shape[0] + 6, image.shape[1] + 6), np.float32)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            if image[y, x] > 0:
                for dy in range(5):
                    for dx in range(5):
                        blurred[y + dy + 1, x + dx + 1] += (
                            image[y, x] * _BLUR_TAPS[dy] * _BLUR_TAPS[dx]
                        )
    return blurred


@jit_compile
def _compute_normal_flow(
    activity: Floats, previous: Floats, current: Floats, mean: Floats, rows: Floats
) -> None:
    """Fit the flow between two results of `_blur_image` in a 3x3 window on each active cell."""
    index = 0
    for y in range(activity.shape[0]):
        for x in range(activity.shape[1]):
            if activity[y, x] == 0:
                continue
            flow_x, flow_y, squared_gradient = 0.0, 0.0, 9 * _MIN_SQUARED_GRADIENT
            for row in range(y + 2, y + 5):
                for column in range(x + 2, x + 5):
                    gradient_x = (mean[row, column + 1] - mean[row, column - 1]) / 2
                    gradient_y = (mean[row + 1, column] - mean[row - 1, column]) / 2
                    change = current[row, column] - previous[row, column]
                    flow_x -= change * gradient_x
                    flow_y -= change * gradient_y
                    squared_gradient += gradient_x**2 + gradient_y**2
            length = np.sqrt(flow_x**2 + flow_y**2) + _HALF_SATURATION_SPEED * squared_gradient
            rows[index, 0], rows[index, 1] = x, y
            for channel, component in enumerate((flow_x, flow_y, -flow_x, -flow_y)):
                rows[index, 2 + channel] = activity[y, x] * max(0.0, component / length) ** 2
            rows[index, 6] = activity[y, x] * _CHANGE_WEIGHT
            index += 1
