"""The named methods that predict the envelopes at a new target, including the default ensemble."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from kineme.arrays import Floats, Integers
from kineme.errors import InputError
from kineme.progress import ProgressCallback
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.ensemble import Ensemble
from kineme.synergies.envelopes import EnvelopeTensor
from kineme.synergies.fitting import FitOptions, fit
from kineme.synergies.interpolation import BASELINES, standardize_targets
from kineme.synergies.model_protocol import Rank
from kineme.synergies.models import MODELS, PAPER_MODELS, are_all_signed, get_rank_for_model
from kineme.synergies.recruitment import RECRUITMENTS, predict_coefficients
from kineme.synergies.result import SynergyFit

DEFAULT_METHOD = "default"
_ALL_METHODS = (
    DEFAULT_METHOD,
    *(f"baseline/{baseline}" for baseline in BASELINES),
    *(f"{model}/{recruitment}" for model in MODELS for recruitment in RECRUITMENTS),
)
MAX_FOLD_COUNT = 16
"""Refits in a zero-shot evaluation. With one per target, its time would be quadratic in them."""


def validate_methods(methods: Collection[str]) -> None:
    """Raise `InputError` if any of `methods` is unknown."""
    for method in methods:
        if method not in _ALL_METHODS:
            remedy = f"Choose from {', '.join(_ALL_METHODS)}."
            raise InputError(f"there is no method {method!r}", remedy)


def get_methods_for_models(models: Collection[str], *, signed: bool = False) -> list[str]:
    """Return the default method (not for `signed` data), baselines, and those of `models`."""
    prefixes = ("baseline", *models) if signed else (DEFAULT_METHOD, "baseline", *models)
    return [method for method in _ALL_METHODS if method.split("/")[0] in prefixes]


def accept_signed_data(methods: Collection[str]) -> bool:
    """Return whether `methods` include a signed model, and no non-negative one."""
    prefixes = {method.split("/")[0] for method in methods} - {"baseline"}
    return DEFAULT_METHOD not in prefixes and are_all_signed(prefixes)


METHODS = tuple(get_methods_for_models(PAPER_MODELS))
"""The default method, the baselines, and the methods of the paper's four models."""


def group_targets(targets: Floats) -> list[Integers]:
    """Split target indices into at most `MAX_FOLD_COUNT` folds, each of targets far apart.

    A held-out target then keeps its neighbours, as in leave-one-out.

    Parameters
    ----------
    targets
        Shape (target, coordinate).
    """
    distances = scipy.spatial.distance.cdist(*standardize_targets(targets, targets))
    folds = [[index] for index in range(min(len(targets), MAX_FOLD_COUNT))]
    for index in range(len(folds), len(targets)):
        max_size = -(-len(targets) // len(folds))
        open_folds = [fold for fold in folds if len(fold) < max_size]
        max(open_folds, key=lambda fold: distances[index, fold].min()).append(index)
    return [np.array(fold) for fold in folds]


@dataclass
class Predictor:
    """Predict envelopes from training targets. It holds no others, so a fold cannot leak.

    Attributes
    ----------
    means
        One mean trial per training target.
    known_targets
        The coordinates of those targets, shape (target, coordinate).
    rank, seed, options
        As in `fit`. The default method and the baselines ignore `rank` and `options`.
    """

    means: EnvelopeTensor
    known_targets: Floats
    rank: Rank | str | None
    seed: int
    options: FitOptions
    _fit_by_model: dict[str, SynergyFit] = field(default_factory=dict, init=False)
    _ensemble: Ensemble | None = field(default=None, init=False)

    def predict_envelopes(self, method: str, new_targets: Floats) -> Floats:
        """Predict the (muscle, new target, time) envelopes. Only a method's first call fits.

        Parameters
        ----------
        method
            One of `METHODS`.
        new_targets
            Shape (new target, coordinate).
        """
        if method == DEFAULT_METHOD:
            self._ensemble = self._ensemble or Ensemble(self.means, self.known_targets, self.seed)
            return self._ensemble.predict(new_targets)
        model, regressor = method.split("/")
        if model == "baseline":
            weights = BASELINES[regressor](self.known_targets, new_targets)
            return self.means.clip_estimate(weights @ self.means.imputed_values)
        if model not in self._fit_by_model:
            # Mean trials cannot be decoded.
            rank = None if self.rank == "decoding" else get_rank_for_model(model, self.rank, MODELS)
            self._fit_by_model[model] = fit(
                self.means, model, rank, normalise="none", seed=self.seed, **self.options
            )
        decomposition = self._fit_by_model[model].decomposition
        coefficients = predict_coefficients(
            regressor, self.known_targets, decomposition.coefficients, new_targets
        )
        delays = decomposition.delays
        if delays is not None:
            earliest = delays.min(axis=0)
            offsets = predict_coefficients(
                regressor, self.known_targets, (delays - earliest).astype(float), new_targets
            )
            delays = earliest + offsets.clip(max=len(self.means.labels.time)).round().astype(int)
        predicted = replace(decomposition, coefficients=coefficients, delays=delays)
        return MODELS[model].reconstruct(predicted)

    def predict_held_out(
        self,
        methods: Sequence[str],
        folds: Sequence[Integers],
        stage: str,
        progress: ProgressCallback,
    ) -> Floats:
        """Predict held-out targets, refitting everything in each fold.

        Parameters
        ----------
        methods
            Names from `METHODS`.
        folds
            The indices of the targets to hold out together. The baselines need no fit, so they
            always hold out one at a time.
        stage, progress
            `progress` is called with `stage` after each fold.

        Returns
        -------
        Floats
            Shape (method, muscle, held-out target, time), in the order of `folds`.
        """

        def predict_fold(indices: Integers) -> Floats:
            predictor, estimates = self._exclude_targets(indices), []
            for method in methods:
                if method.startswith("baseline/"):
                    parts = [
                        self._exclude_targets(index).predict_envelopes(
                            method, self.known_targets[index]
                        )
                        for index in indices[:, None]
                    ]
                    estimates.append(np.concatenate(parts, axis=1))
                else:
                    estimates.append(
                        predictor.predict_envelopes(method, self.known_targets[indices])
                    )
            return np.array(estimates)

        return np.concatenate(map_in_threads(predict_fold, folds, stage, progress), axis=2)

    def _exclude_targets(self, indices: Integers) -> "Predictor":
        """Return a predictor without those targets. `replace` copies no fit that has seen them."""
        training = np.delete(np.arange(len(self.known_targets)), indices)
        return replace(
            self,
            means=self.means.select_trials(training),
            known_targets=self.known_targets[training],
        )
