from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import nnls

from kineme import synergies
from kineme.errors import InputError
from kineme.io.archive import read_archive
from kineme.simulate.reaching import make_ring_targets, simulate_reaching

EMG = simulate_reaching(modules=3, muscles=7, samples=40).envelopes
NEW = simulate_reaching(make_ring_targets(5), modules=3, muscles=7, samples=40).envelopes
every_model = pytest.mark.parametrize("model", list(synergies.MODELS))


@every_model
def test_projecting_training_data_reproduces_coefficients(model):
    fit = synergies.fit(EMG, model, 3)
    np.testing.assert_allclose(fit.project(EMG).coefficients, fit.coefficients, atol=1e-4)


def test_projection_is_nnls_with_fixed_modules():
    fit = synergies.fit(EMG, rank=3)
    projected = fit.project(NEW[::-1])
    xr.testing.assert_identical(projected.spatial, fit.spatial)
    xr.testing.assert_identical(projected.temporal, fit.temporal)
    design = np.einsum("im,it->mti", fit.spatial, fit.temporal).reshape(-1, 3)
    expected = [nnls(design, NEW.values[:, trial].ravel())[0] for trial in range(5)]
    np.testing.assert_allclose(projected.coefficients, expected, atol=1e-5)


def test_projection_estimates_unrecorded_muscle():
    incomplete = NEW.where(NEW["muscle"] != "pectoralis")
    estimate = synergies.fit(EMG, rank=3).project(incomplete).reconstruct()
    assert np.abs(estimate - NEW)[4].mean() < 0.1 * NEW.std()


@pytest.mark.parametrize(
    ("emg", "message"), [(NEW[1:], "lack the muscles trapezius"), (NEW[..., :30], "30 samples")]
)
def test_projection_rejects_mismatched_axes(emg, message):
    with pytest.raises(InputError, match=message):
        synergies.fit(EMG, rank=3).project(emg)


@every_model
def test_save_and_load_round_trip(tmp_path, model):
    emg = simulate_reaching(make_ring_targets(3), muscles=4, samples=12, repeats=3).envelopes
    options = {"chance": True, "decode": True, "bootstrap": 40, "normalise": "peak"}
    fit = synergies.fit(emg, model, max_rank=2, starts=2, **options)
    fit.save(tmp_path / "fit.synergies")
    loaded = synergies.load(tmp_path / "fit.synergies")
    assert (loaded.summary(), loaded.curve) == (fit.summary(), fit.curve)
    xr.testing.assert_identical(loaded.reconstruct(), fit.reconstruct())
    assert (loaded.methods, loaded.decoding) == (fit.methods, fit.decoding)
    for kind in synergies.MODELS[model].module_kinds:
        xr.testing.assert_identical(loaded.get_interval(kind), fit.get_interval(kind))
    np.testing.assert_array_equal(loaded.channel_scales, fit.channel_scales)
    xr.testing.assert_identical(loaded.vaf_by_muscle, fit.vaf_by_muscle)


def test_format_1_file_loads():
    """It holds an exact fit of the product below. Never write it again."""
    fit = synergies.load(Path(__file__).with_name("format_1.synergies"))
    expected = np.einsum("m,c,t->mct", [3, 4], [1, 2, 5], [0, 1, 2, 2])
    np.testing.assert_allclose(fit.reconstruct(), expected, atol=1e-9)
    assert (fit.model, fit.rank, fit.curve.ranks) == ("space-by-time", (1, 1), ((1, 1),))
    assert fit.coefficients["condition"].values.tolist() == ["up", "up", "down"]
    assert fit.spatial.sel(module=1, muscle="triceps") == pytest.approx(0.8)


def test_saved_fit_keeps_format_1_keys(tmp_path):
    expected_header, expected_arrays = read_archive(
        Path(__file__).with_name("format_1.synergies"), "synergy fit", 1
    )
    synergies.fit(EMG, max_rank=2, starts=1).save(tmp_path / "fit.synergies")
    header, arrays = read_archive(tmp_path / "fit.synergies", "synergy fit", 2)
    assert arrays.keys() == expected_arrays.keys()
    assert header.keys() - expected_header.keys() == {"decoding", "intervals", "settings"}
    assert header.keys() >= expected_header.keys()
    assert header["labels"].keys() == expected_header["labels"].keys()
    assert header["curve"].keys() == expected_header["curve"].keys() | {"min_muscle_vaf", "choices"}
