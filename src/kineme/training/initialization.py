"""The random weights from which pretraining starts.

The constants are those with which the bundled modules were pretrained.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from kineme.arrays import Floats
from kineme.modules.module import Module
from kineme.modules.tasks import Task

_CONNECTION_PROBABILITY = 0.1
"""The fraction of recurrent weights that are nonzero. A.1 says only that they are sparse."""
_EXCITATORY_FRACTION = 0.8
"""The fraction of nonzero recurrent weights that are positive (A.1)."""
_RECURRENT_GAIN = 0.5
"""The root mean square of the norms of the recurrent matrix's rows."""
_INPUT_WEIGHT_SD = 0.02
_INPUT_SMOOTHING_SD_PX = 1.6


def initialize_module(task: Task, seed: int = 0) -> Module:
    """Build an untrained module.

    Parameters
    ----------
    task
        Determines the frame shape, the unit count and the readouts.
    seed
        The seed of all weights.
    """
    rng = np.random.default_rng(seed)
    frame_shape = task.stimuli(rng, 1, 1).frames.shape[2:]
    return Module(
        _draw_input_weights(rng, frame_shape, task.units),
        _draw_recurrent_weights(rng, task.units),
        _draw_readouts(rng, task),
    )


def _draw_input_weights(
    rng: np.random.Generator, frame_shape: tuple[int, ...], unit_count: int
) -> Floats:
    """Return spatially smooth weights, so that a small shift of the input changes little."""
    noise = rng.standard_normal((*frame_shape, unit_count))
    smooth_noise = gaussian_filter(noise, _INPUT_SMOOTHING_SD_PX, mode="wrap", axes=(-3, -2))
    weights = smooth_noise.reshape(-1, unit_count)
    weights -= weights.mean(axis=0)
    return np.asarray(weights * _INPUT_WEIGHT_SD / weights.std(), np.float32)


def _draw_recurrent_weights(rng: np.random.Generator, unit_count: int) -> Floats:
    """Return sparse, mostly positive weights. The negative ones are larger, for a zero mean."""
    shape = (unit_count, unit_count)
    inhibitory_scale = -_EXCITATORY_FRACTION / (1 - _EXCITATORY_FRACTION)
    scales = np.where(rng.random(shape) < _EXCITATORY_FRACTION, 1, inhibitory_scale)
    dense_weights = scales * rng.random(shape)
    weights = np.where(rng.random(shape) < _CONNECTION_PROBABILITY, dense_weights, 0.0)
    rms_row_norm = np.sqrt(np.square(weights).sum() / unit_count)
    return np.asarray(weights * _RECURRENT_GAIN / rms_row_norm, np.float32)


def _draw_readouts(rng: np.random.Generator, task: Task) -> dict[str, Floats]:
    """Return random class vectors. A layer-normalized state has the norm sqrt(units)."""
    return {
        name: rng.standard_normal((readout.classes, task.units), np.float32)
        * np.float32(readout.gain / task.units)
        for name, readout in task.readouts.items()
    }
