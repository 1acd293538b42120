"""The filters, with scipy.signal as the oracle."""

import numpy as np
import pytest
from scipy import signal

from kineme.synergies.preparing.iir import design_butterworth, design_notches, filter_zero_phase

VALUES = 3 + np.random.default_rng(0).normal(size=700)


@pytest.mark.parametrize("band", ["lowpass", "highpass"])
@pytest.mark.parametrize("order", [1, 2, 3, 4, 7, 10])
@pytest.mark.parametrize(("cutoff", "padding"), [(0.001, 3000), (0.03, 100), (0.45, 0)])
def test_butterworth_matches_scipy_up_to_the_ends(band, order, cutoff, padding):
    sections = signal.butter(order, cutoff, band, fs=1, output="sos")
    expected = signal.sosfiltfilt(sections, VALUES, padtype="even", padlen=min(padding, 699))
    actual = filter_zero_phase(design_butterworth(band, order, cutoff), VALUES, padding)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_notches_match_scipy():
    frequencies = np.array([0.05, 0.1, 0.45])
    sections = [np.concatenate(signal.iirnotch(value, value / 0.002, 1)) for value in frequencies]
    expected = signal.sosfiltfilt(sections, VALUES, padtype="even", padlen=500)
    actual = filter_zero_phase(design_notches(frequencies, 0.002), VALUES, 500)
    np.testing.assert_allclose(actual, expected, atol=1e-10)
