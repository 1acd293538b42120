import subprocess
import sys

import numpy as np
import pytest

from kineme.errors import InputError
from kineme.io.emg import Channel
from kineme.synergies.preparing.filtering import compute_envelope
from kineme.synergies.preparing.settings import build_settings

RATE_HZ = 1259
TIMES_S = np.arange(10 * RATE_HZ) / RATE_HZ
INTERIOR = slice(3 * RATE_HZ, -3 * RATE_HZ)


def make_sine(frequency_hz):
    return np.sin(2 * np.pi * frequency_hz * TIMES_S)


def filter_values(values, rectified=False, **overrides):
    channel = Channel("a", values, RATE_HZ)
    settings = build_settings("gait", **overrides)
    return compute_envelope(channel, settings, rectified=rectified).values


def compute_low_pass_gain(frequency_hz, cutoff_hz, order):
    """Return the closed-form gain of a digital Butterworth filter that is applied twice."""
    ratio = np.tan(np.pi * frequency_hz / RATE_HZ) / np.tan(np.pi * cutoff_hz / RATE_HZ)
    return 1 / (1 + ratio ** (2 * order))


@pytest.mark.parametrize("order", [1, 2, 4, 5, 10])
def test_smoothing_has_butterworth_gain_and_no_delay(order):
    envelope = filter_values(3 + make_sine(17), rectified=True, order=order)
    expected = 3 + compute_low_pass_gain(17, 20, order) * make_sine(17)
    np.testing.assert_allclose(envelope[INTERIOR], expected[INTERIOR], atol=1e-10)


@pytest.mark.parametrize("order", [1, 2, 4, 5, 10])
def test_high_pass_has_butterworth_gain(order):
    envelope = filter_values(3 + make_sine(43), order=order)
    expected = (1 - compute_low_pass_gain(43, 50, order)) * 2 / np.pi
    assert envelope[INTERIOR].mean() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("frequency_hz", "expected_gain"), [(50, 0), (250, 0), (151, 0.5), (125, 1), (300, 1)]
)
def test_notch_removes_five_harmonics_with_2_hz_bandwidth(frequency_hz, expected_gain):
    envelope = filter_values(make_sine(frequency_hz), high_pass_hz=0, notch_hz=50)
    assert envelope[INTERIOR].mean() * np.pi / 2 == pytest.approx(expected_gain, abs=0.01)


@pytest.mark.parametrize("parameter", ["high_pass_hz", "notch_hz"])
def test_cutoff_below_numerical_limit_is_rejected(parameter):
    assert np.isfinite(filter_values(make_sine(90), **{parameter: 1.01e-7 * RATE_HZ})).all()
    with pytest.raises(InputError, match=f"`{parameter}=1e-08` is too low"):
        filter_values(make_sine(90), **{parameter: 1e-8})


def test_envelope_ends_do_not_follow_single_samples():
    values = np.ones(100)  # Shorter than the padding.
    values[[0, -1]] = 5
    np.testing.assert_allclose(filter_values(values, rectified=True)[[0, -1]], 1.13, atol=0.05)


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("gap_length", [0, 5])
def test_input_is_not_modified(rectified, gap_length):
    values = 3 + make_sine(90)
    values[100 : 100 + gap_length] = np.nan
    original = values.copy()
    filter_values(values, rectified=rectified, high_pass_hz=0)
    np.testing.assert_array_equal(values, original)


def test_scipy_signal_is_not_imported_before_filtering():
    program = (
        "import sys, kineme.synergies, kineme.workflows.emg; print('scipy.signal' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
