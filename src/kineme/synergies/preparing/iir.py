"""Butterworth and notch filters as second-order sections, applied forward and backward.

The results equal those of scipy.signal, whose import takes longer than filtering a typical study.
A section is a row (b0, b1, b2, 1, a1, a2), and frequencies are in cycles per sample.
"""

from typing import Literal, TypeAlias

import numpy as np

from kineme.arrays import Floats
from kineme.runtime.jit import jit_compile

Band: TypeAlias = Literal["lowpass", "highpass"]


def design_butterworth(band: Band, order: int, cutoff: float) -> Floats:
    """Return the sections of a Butterworth filter, by the bilinear transform.

    Parameters
    ----------
    band
        Which side of `cutoff` passes.
    order
        The number of poles.
    cutoff
        The -3 dB frequency, below 0.5.
    """
    warped = np.tan(np.pi * cutoff)
    gain, sign = (warped, 1) if band == "lowpass" else (1.0, -1)
    sections = [[gain, sign * gain, 0, warped + 1, warped - 1, 0]] if order % 2 else []
    for pair_index in reversed(range(order // 2)):
        damping = 2 * warped * np.sin(np.pi * (2 * pair_index + 1) / (2 * order))
        denominator = [warped**2 + damping + 1, 2 * warped**2 - 2, warped**2 - damping + 1]
        sections.append([gain**2, 2 * sign * gain**2, gain**2, *denominator])
    coefficients = np.array(sections)
    return np.asarray(coefficients / coefficients[:, 3:4])


def design_notches(frequencies: Floats, bandwidth: float) -> Floats:
    """Return one section per notch.

    Parameters
    ----------
    frequencies
        The centres, each below 0.5.
    bandwidth
        The -3 dB width of every notch.
    """
    gain = 1 / (1 + np.tan(np.pi * bandwidth))
    linear_terms = -2 * gain * np.cos(2 * np.pi * frequencies)
    return np.array([[gain, term, gain, 1, term, 2 * gain - 1] for term in linear_terms])


def filter_zero_phase(sections: Floats, values: Floats, padding: int) -> Floats:
    """Filter forward and backward, from the steady state of the first sample in each direction.

    Parameters
    ----------
    sections
        Shape (sections, 6).
    values
        Shape (samples,), in float64.
    padding
        The number of mirrored samples at each end, up to the length of `values`. Point reflection
        would pin each end of the result to one noisy sample.
    """
    padding = min(padding, len(values) - 1)
    padded = np.concatenate([values[padding:0:-1], values, values[::-1][1 : padding + 1]])
    if len(sections) % 2:
        sections = np.vstack([sections, [1, 0, 0, 1, 0, 0]])
    for step in (1, -1):
        for index in range(0, len(sections), 2):
            _apply_section_pair(sections[index], sections[index + 1], padded, step)
    return padded[padding : padding + len(values)]


@jit_compile
def _apply_section_pair(first: Floats, second: Floats, values: Floats, step: int) -> None:
    """Filter `values` in place, backward if `step` is -1. The CPU overlaps the two recursions."""
    index = 0 if step > 0 else len(values) - 1
    middle, first_state = _compute_steady_state(first, values[index])
    _, second_state = _compute_steady_state(second, middle)
    for _ in range(len(values)):
        middle, first_state = _filter_sample(first, values[index], first_state)
        values[index], second_state = _filter_sample(second, middle, second_state)
        index += step


@jit_compile
def _compute_steady_state(section: Floats, value: float) -> tuple[float, tuple[float, float]]:
    """Return the output and the state of a section whose input has always been `value`."""
    output = value * (section[0] + section[1] + section[2]) / (1 + section[4] + section[5])
    return output, (output - section[0] * value, section[2] * value - section[5] * output)


@jit_compile
def _filter_sample(
    section: Floats, value: float, state: tuple[float, float]
) -> tuple[float, tuple[float, float]]:
    """Return the output and the next state, in the transposed direct form II."""
    output = section[0] * value + state[0]
    next_state = section[1] * value + state[1] - section[4] * output
    return output, (next_state, section[2] * value - section[5] * output)
