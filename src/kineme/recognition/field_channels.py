"""The channels of a motion field that `FieldHistogram` pools.

Each function returns values (entries, n), of which the positive ones count, and the order of those
n in a left-right mirror image. The constants were chosen on the development data, and stored
models depend on them.
"""

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.recognition.motion_field import (
    RESPONSE_COUNT,
    MotionField,
    compute_direction_responses,
    compute_norms,
    get_mirrored_directions,
    multiply_pairs,
)

_NORM_REGULARIZER_PX_PER_FRAME = 0.1
_SHEAR_SD_TILES = 3
_ACCELERATION_SD_TILES = 1.5
_ACCELERATION_REGULARIZER_PX = 0.1
"""In active pixels. It makes the velocity of an almost empty neighborhood zero."""


def _get_direction_channel(field: MotionField) -> tuple[Floats, Integers]:
    probabilities = field.direction_probabilities
    return probabilities, get_mirrored_directions(probabilities.shape[1])


def _get_speed_channel(field: MotionField) -> tuple[Floats, Integers]:
    return field.speed_probabilities, np.arange(field.speed_probabilities.shape[1])


def _get_turning_channel(field: MotionField) -> tuple[Floats, Integers]:
    mirrored = get_mirrored_directions(RESPONSE_COUNT)
    mirrored_pairs = RESPONSE_COUNT * mirrored[:, None] + mirrored
    return field.direction_transitions, mirrored_pairs.ravel()


def _compute_shear_channel(field: MotionField) -> tuple[Floats, Integers]:
    weights = field.active_pixel_count
    weighted_values = np.column_stack([field.velocity * weights[:, None], weights])
    sums = field.sum_neighborhood(weighted_values, _SHEAR_SD_TILES)
    return _encode_velocity_difference(field.velocity - sums[:, :2] / sums[:, 2:])


def _compute_velocity_channel(field: MotionField) -> tuple[Floats, Integers]:
    probabilities = field.speed_probabilities
    speed_bands = probabilities[:, 0::2] + probabilities[:, 1::2]
    return _pair_with_direction(field, speed_bands, np.arange(speed_bands.shape[1]))


def _compute_limb_channel(field: MotionField) -> tuple[Floats, Integers]:
    responses = compute_direction_responses(field.limb_direction, RESPONSE_COUNT)
    return _pair_with_direction(field, responses, get_mirrored_directions(RESPONSE_COUNT))


def _compute_acceleration_channel(field: MotionField) -> tuple[Floats, Integers]:
    weights = field.active_pixel_count
    weighted_values = np.column_stack([field.velocity * weights[:, None], weights])
    later, earlier = (
        sums[:, :2] / (sums[:, 2:] + _ACCELERATION_REGULARIZER_PX)
        for sums in (
            field.sum_neighborhood(weighted_values, _ACCELERATION_SD_TILES, lag) for lag in (1, -1)
        )
    )
    return _encode_velocity_difference(later - earlier)


def _compute_edge_channel(field: MotionField) -> tuple[Floats, Integers]:
    # Mirroring negates the doubled angle.
    mirrored_order = -np.arange(RESPONSE_COUNT) % RESPONSE_COUNT
    return compute_direction_responses(field.edge_orientation, RESPONSE_COUNT), mirrored_order


def _get_state_channel(field: MotionField) -> tuple[Floats, Integers]:
    return field.states, np.arange(field.states.shape[1])


def _pair_with_direction(
    field: MotionField, values: Floats, mirrored_order: Integers
) -> tuple[Floats, Integers]:
    """Return the outer product of each entry's direction responses with its `values`."""
    pair_order = get_mirrored_directions(RESPONSE_COUNT)[:, None] * values.shape[1] + mirrored_order
    return multiply_pairs(field.direction_responses, values), pair_order.ravel()


def _encode_velocity_difference(vectors: Floats) -> tuple[Floats, Integers]:
    """Return direction responses that are roughly linear in the norm of `vectors` (entries, 2)."""
    responses = compute_direction_responses(vectors, RESPONSE_COUNT)
    norms = compute_norms(vectors)[:, None] + _NORM_REGULARIZER_PX_PER_FRAME
    return responses / norms, get_mirrored_directions(RESPONSE_COUNT)


CHANNEL_FUNCTIONS = {
    "direction": _get_direction_channel,
    "speed": _get_speed_channel,
    "turning": _get_turning_channel,
    "shear": _compute_shear_channel,
    "velocity": _compute_velocity_channel,
    "acceleration": _compute_acceleration_channel,
    "limb": _compute_limb_channel,
    "state": _get_state_channel,
    "edge": _compute_edge_channel,
}
