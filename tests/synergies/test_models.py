import numpy as np
import pytest

from kineme import synergies
from kineme.simulate.reaching import simulate_reaching
from kineme.synergies.envelopes import validate_envelopes
from kineme.synergies.fitting import project_modules
from kineme.synergies.model_protocol import Decomposition, Solution
from kineme.synergies.models import MODELS, compute_activations

EMG = simulate_reaching(modules=3, muscles=7, samples=40).envelopes


class PcaModel:
    """A signed model that implements the protocol and shares no code with the HALS solver."""

    name, title = "pca", "PCA"
    is_signed = True
    module_kinds = ("spatial",)
    coefficient_dims = ("module", "time")

    def max_rank(self, shape):
        return (shape[0],)

    def fit(self, data, rank, *, starts, seed, precision):
        matrix = data.values.reshape(len(data.values), -1)
        spatial = np.linalg.svd(matrix, full_matrices=False)[0][:, :rank].T
        return self.project(data, rank, Decomposition(spatial=spatial, coefficients=np.empty(0)))

    def project(self, data, rank, modules):
        coefficients = np.einsum("im,mct->cit", modules.spatial, data.values) * data.scale
        return Solution(Decomposition(spatial=modules.spatial, coefficients=coefficients), True)

    def reconstruct(self, decomposition):
        return np.einsum("im,cit->mct", decomposition.spatial, decomposition.coefficients)


def test_registered_model_gets_rank_selection_projection_and_storage(monkeypatch, tmp_path):
    monkeypatch.setitem(MODELS, "pca", PcaModel())
    fit = synergies.fit(EMG, "pca", max_rank=7, chance=True)
    energies = np.linalg.svd(EMG.values.reshape(7, -1), compute_uv=False) ** 2
    np.testing.assert_allclose(fit.curve.vaf, energies.cumsum() / energies.sum())
    assert fit.rank == 3
    fit.save(tmp_path / "pca.synergies")
    assert synergies.load(tmp_path / "pca.synergies").project(EMG).r2 == pytest.approx(fit.r2)
    assert len(synergies.fit(EMG, "pca", "cv", max_rank=2).curve.held_out_r2) == 2


@pytest.mark.parametrize("model", ["cp", "spatial", "space-by-time"])
def test_activations_times_spatial_modules_give_reconstruction(model):
    fit = synergies.fit(EMG, model, 3)
    activations = compute_activations(MODELS[model], fit.decomposition)
    expected = np.einsum("im,cit->mct", fit.spatial, activations)
    np.testing.assert_allclose(fit.reconstruct(), expected, atol=1e-12)


def test_project_modules_recovers_ground_truth_gains():
    ground_truth = simulate_reaching(modules=3, muscles=7, samples=40, noise=0)
    tensor = validate_envelopes(ground_truth.envelopes)
    fit = project_modules(
        tensor, "cp", 3, spatial=ground_truth.spatial, temporal=ground_truth.temporal
    )
    np.testing.assert_allclose(fit.coefficients, ground_truth.gains, atol=1e-5)
