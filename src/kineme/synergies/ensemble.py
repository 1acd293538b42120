"""The default predictor: an average over decompositions and tuning curves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.synergies.envelopes import EnvelopeTensor, ScaledEnvelopes
from kineme.synergies.interpolation import compute_convex_weights
from kineme.synergies.model_protocol import Decomposition, Precision, SynergyModel
from kineme.synergies.models import MODELS, get_rank_limits
from kineme.synergies.rank import find_elbow, get_default_max_ranks
from kineme.synergies.regression import GaussianProcessEnsemble

# The members of the default ensemble: for each model, ranks as multiples of its elbow rank, and
# initializations per member. Tuned on the development data and the simulator.
_ENSEMBLE_RANK_FACTORS = {"cp": (1.0, 1.3, 1.6, 2.0), "temporal": (1.0, 1.0, 1.3, 1.6, 2.0, 3.0)}
_ENSEMBLE_STARTS = 2


class Ensemble:
    """Several decompositions of the known targets' envelopes, and their mean residual.

    Parameters
    ----------
    means
        One mean trial per known target.
    known_targets
        Shape (target, coordinate).
    seed
        The seed of the decompositions.
    """

    def __init__(self, means: EnvelopeTensor, known_targets: Floats, seed: int) -> None:
        data = ScaledEnvelopes(means)
        self._known_targets = known_targets
        self._members = [
            (MODELS[name], member)
            for name, rank_factors in _ENSEMBLE_RANK_FACTORS.items()
            for member in _fit_ensemble_members(MODELS[name], data, rank_factors, seed)
        ]
        reconstructions = [model.reconstruct(member) for model, member in self._members]
        residual = means.imputed_values - np.mean(reconstructions, axis=0)
        residual[means.missing_mask] = 0
        self._residual = _estimate_shrinkage(residual, known_targets) * residual

    def predict(self, new_targets: Floats) -> Floats:
        """Average the members' predictions, and add the linearly interpolated residual.

        Parameters
        ----------
        new_targets
            Shape (new target, coordinate).

        Returns
        -------
        Floats
            Non-negative envelopes of shape (muscle, new target, time).
        """
        regressor = GaussianProcessEnsemble(self._known_targets, new_targets)
        predictions = []
        for model, member in self._members:
            coefficients = _regress_coefficients(regressor, model, member.coefficients)
            predictions.append(model.reconstruct(replace(member, coefficients=coefficients)))
        correction = compute_convex_weights(self._known_targets, new_targets) @ self._residual
        envelopes: Floats = np.maximum(0, np.mean(predictions, axis=0) + correction)
        return envelopes


def _fit_ensemble_members(
    model: SynergyModel, data: ScaledEnvelopes, rank_factors: Sequence[float], seed: int
) -> list[Decomposition]:
    """Fit `model` at each of `rank_factors` times its elbow rank, each with its own seed."""

    def fit_member(rank: int, member_seed: int) -> Decomposition:
        return model.fit(
            data, rank, starts=_ENSEMBLE_STARTS, seed=member_seed, precision=Precision.COARSE
        ).decomposition

    (max_rank,) = get_default_max_ranks(model, data.values.shape)
    (rank_limit,) = get_rank_limits(model, data.values.shape)
    r2_curve = [
        data.scorer.compute_scores(model.reconstruct(fit_member(rank, seed))).r2
        for rank in range(1, max_rank + 1)
    ]
    elbow_rank = find_elbow(r2_curve) + 1
    ranks = np.round(np.array(rank_factors) * elbow_rank).clip(1, rank_limit)
    return [fit_member(int(rank), seed + 1 + index) for index, rank in enumerate(ranks)]


def _regress_coefficients(
    regressor: GaussianProcessEnsemble, model: SynergyModel, coefficients: Floats
) -> Floats:
    """Apply `regressor`, which takes the axes (target, module, feature), to `coefficients`."""
    module_axis = 1 + model.coefficient_dims.index("module")
    by_module = coefficients.swapaxes(1, module_axis)
    predicted = regressor.predict(by_module.reshape(*by_module.shape[:2], -1))
    return predicted.reshape(-1, *by_module.shape[1:]).swapaxes(1, module_axis)


def _estimate_shrinkage(residual: Floats, known_targets: Floats) -> float:
    """Return the regression slope (0 to 1) of `residual` on its leave-one-out interpolation."""
    target_count = len(known_targets)
    held_out_weights = np.zeros((target_count, target_count))
    if target_count > 2:
        for index, is_held_out in enumerate(np.eye(target_count, dtype=bool)):
            held_out_weights[index, ~is_held_out] = compute_convex_weights(
                known_targets[~is_held_out], known_targets[is_held_out]
            )[0]
    estimate = held_out_weights @ residual
    return float(np.clip(np.vdot(estimate, residual) / (np.vdot(estimate, estimate) or 1), 0, 1))
