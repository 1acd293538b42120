"""`SynergyFit`, the result type of all synergy models."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.synergies.bootstrap import ModuleIntervals
from kineme.synergies.decoding import Decoding
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import (
    EnvelopesLike,
    ScaledEnvelopes,
    TensorCoordinates,
    validate_envelopes,
)
from kineme.synergies.methods_paragraph import describe_fits
from kineme.synergies.model_protocol import (
    MAX_ITERATIONS,
    Decomposition,
    Rank,
    Solution,
    SynergyModel,
    format_rank,
)
from kineme.synergies.models import MODELS
from kineme.synergies.rank import RankCurve, RankThresholds

ARCHIVE_KIND = "synergy fit"
# The array name and the dimensions of each kind of module.
_MODULE_LABELS = {
    "spatial": ("weight", "module", "muscle"),
    "temporal": ("activation", "module", "time"),
    "spatiotemporal": ("activation", "module", "muscle", "lag"),
}


@dataclass(frozen=True)
class FitSettings:
    """What a methods paragraph reports about a fit.

    Attributes
    ----------
    version
        The release of kineme.
    starts, seed, thresholds, non_negative
        As in `fit`.
    """

    version: str
    starts: int
    seed: int
    thresholds: RankThresholds
    non_negative: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SynergyFit(Displayable):
    """A fitted model: modules of unit length, earliest first, and coefficients for each trial.

    Attributes
    ----------
    model
        The name of the model in `MODELS`.
    rank
        The number of modules; a (spatial, temporal) pair for space-by-time.
    r2
        1 - SSE / SST about the grand mean.
    vaf
        1 - SSE / SST about zero.
    r2_about_muscle_means
        1 - SSE / SST about the mean of each muscle.
    converged
        Whether the solver met its tolerance within its iteration limit.
    agreement
        Mean cosine between these modules and those of the other initializations, if any.
    notes
        Warnings about the input, the convergence and the choice of rank.
    decomposition
        The parameters as plain arrays. `spatial`, `temporal` and `coefficients` label them.
    labels
        The coordinates of the fitted envelopes.
    muscle_vafs
        The values of `vaf_by_muscle`, shape (muscle,).
    curve
        The scores at each rank, if several ranks were fitted.
    decoding
        How well the coefficients identify the condition of a trial, if requested.
    intervals
        Bootstrap intervals as plain arrays, if requested. `get_interval` labels them.
    channel_scales
        What each channel was divided by before fitting, shape (muscle,), if it was normalized.
    settings
        The options of `fit`; None for a projection or a file of format 1.
    """

    _plot_function = "kineme.report.synergies.module_figures:plot_modules"

    model: str
    rank: Rank
    r2: float
    vaf: float
    r2_about_muscle_means: float
    converged: bool
    agreement: float | None
    notes: tuple[str, ...]
    decomposition: Decomposition = field(repr=False)
    labels: TensorCoordinates = field(repr=False)
    muscle_vafs: Floats = field(repr=False)
    curve: RankCurve | None = field(default=None, repr=False)
    decoding: Decoding | None = field(default=None, repr=False)
    intervals: ModuleIntervals | None = field(default=None, repr=False)
    channel_scales: Floats | None = field(default=None, repr=False)
    settings: FitSettings | None = field(default=None, repr=False)

    @property
    def parameters(self) -> int:
        """The number of fitted values."""
        return self.decomposition.parameter_count

    @property
    def spatial(self) -> xr.DataArray | None:
        """The spatial modules, of shape (module, muscle), if the model has them."""
        return self._label_modules("spatial", self.decomposition.spatial)

    @property
    def temporal(self) -> xr.DataArray | None:
        """The temporal modules, of shape (module, time), if the model has them."""
        return self._label_modules("temporal", self.decomposition.temporal)

    @property
    def spatiotemporal(self) -> xr.DataArray | None:
        """The time-varying modules, of shape (module, muscle, lag in samples from the onset)."""
        return self._label_modules("spatiotemporal", self.decomposition.spatiotemporal)

    @property
    def coefficients(self) -> xr.DataArray:
        """The per-trial parameters, in the unit of the envelopes. For CP: (trial, module) gains."""
        dims = ("trial", *MODELS[self.model].coefficient_dims)
        return self._label_array(self.decomposition.coefficients, "coefficient", *dims)

    @property
    def delays(self) -> xr.DataArray | None:
        """Each time-varying module's onset, in samples from the trial's start: (trial, module)."""
        values = self.decomposition.delays
        return None if values is None else self._label_array(values, "delay", "trial", "module")

    @property
    def methods(self) -> str:
        """A paragraph on the data, exclusions, algorithm and settings, for a manuscript."""
        return describe_fits([self])

    @property
    def vaf_by_muscle(self) -> xr.DataArray:
        """The VAF of each muscle; NaN for a muscle that is zero or missing throughout."""
        return self._label_array(self.muscle_vafs, "vaf", "muscle")

    def get_interval(self, kind: str = "spatial") -> xr.DataArray:
        """Return the 95% bootstrap interval of modules, with a leading `bound`: lower and upper.

        Parameters
        ----------
        kind
            "spatial", "temporal" or "spatiotemporal".

        Raises
        ------
        InputError
            If the fit has no interval on modules of that kind.
        """
        if self.intervals is None or kind not in self.intervals.bounds:
            kinds = " or ".join(MODELS[self.model].module_kinds)
            remedy = f"Fit with `bootstrap=200`, and ask for {kinds}."
            raise InputError(f"the fit has no interval on {kind} modules", remedy)
        name, *dims = _MODULE_LABELS[kind]
        return self._label_array(self.intervals.bounds[kind], name, "bound", *dims)

    def reconstruct(self) -> xr.DataArray:
        """Return the model's (muscle, trial, time) envelopes, also at any missing entries."""
        return self.labels.label_array(MODELS[self.model].reconstruct(self.decomposition))

    def project(self, emg: EnvelopesLike) -> "SynergyFit":
        """Fit coefficients to other envelopes, with these modules fixed.

        Parameters
        ----------
        emg
            Shape (muscle, trial, time), with NaN for missing entries. Muscles are matched to the
            modules by name, and divided by any `channel_scales`.

        Raises
        ------
        InputError
            If `emg` lacks a muscle of the spatial modules, or its trials differ in length from
            the temporal modules.
        """
        model = MODELS[self.model]
        tensor = validate_envelopes(emg, signed=model.is_signed)
        if model.module_kinds != ("temporal",) or self.channel_scales is not None:
            tensor = tensor.select_muscles(self.labels.muscles)
        if (scales := self.channel_scales) is not None:
            values = tensor.values / scales[:, None, None]
            tensor = replace(tensor, values=values, channel_scales=scales)
        sample_count, expected_count = len(tensor.labels.time), len(self.labels.time)
        if self.decomposition.temporal is not None and sample_count != expected_count:
            raise InputError(
                f"the trials have {sample_count} samples, and the temporal modules have "
                f"{expected_count}",
                f"Read them with `samples={expected_count}`.",
                tensor.source,
            )
        data = ScaledEnvelopes(tensor)
        return build_fit(model, data, self.rank, model.project(data, self.rank, self.decomposition))

    def summary(self) -> dict[str, Any]:
        """Return the scalar results and the notes, as JSON values."""
        return {
            "model": self.model,
            "rank": self.rank,
            "parameters": self.parameters,
            "r2": self.r2,
            "vaf": self.vaf,
            "r2_about_muscle_means": self.r2_about_muscle_means,
            "converged": self.converged,
            "agreement": self.agreement,
            "notes": self.notes,
            "rank_by_rule": None if self.curve is None else self.curve.choices,
            "decoding": None if self.decoding is None else self.decoding.summary(),
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to `path` atomically, replacing any existing file."""
        from kineme.synergies.serialization import write_fit  # That module imports this one.

        write_fit(Path(path), self)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "SynergyFit":
        """Read the fit that `save` wrote to `path`, in this or any earlier release.

        Raises
        ------
        InputError
            If the file is missing, corrupt, of another kind, or of a later format.
        """
        from kineme.synergies.serialization import read_fit  # That module imports this one.

        return read_fit(Path(path))

    def _build_display_table(self) -> DisplayTable:
        title = (
            f"{MODELS[self.model].title} model, rank {format_rank(self.rank)}: R² {self.r2:.3f}, "
            f"VAF {self.vaf:.3f} ({self.labels.describe_size()})"
        )
        spatial = self.decomposition.spatial
        weights = [] if spatial is None else spatial.tolist()
        header = ["muscle", *(f"module {index + 1}" for index in range(len(weights))), "VAF"]
        rows = list(zip(self.labels.muscles, *weights, self.muscle_vafs.tolist(), strict=True))
        return DisplayTable(title, header, rows, self.notes)

    def _label_modules(self, kind: str, values: Floats | None) -> xr.DataArray | None:
        """Label the modules of `kind`, if there are any."""
        return None if values is None else self._label_array(values, *_MODULE_LABELS[kind])

    def _label_array(self, values: Array, name: str, *dims: str) -> xr.DataArray:
        """Return a labelled copy of `values`. Module dimensions are numbered from 1."""
        axis_labels = {
            "muscle": self.labels.muscles,
            "trial": self.labels.trials,
            "time": self.labels.time,
            "lag": np.arange(values.shape[-1]),
            "bound": np.array(["lower", "upper"]),
        }
        coords = [
            (dim, axis_labels.get(dim, np.arange(1, size + 1)))
            for dim, size in zip(dims, values.shape, strict=True)
        ]
        array = xr.DataArray(values.copy(), coords, name=name)
        if "trial" in dims:
            array = array.assign_coords(condition=("trial", self.labels.conditions))
        return array


def build_fit(
    model: SynergyModel, data: ScaledEnvelopes, rank: Rank, solution: Solution
) -> SynergyFit:
    """Score and label the output of a solver.

    Parameters
    ----------
    model, data, rank
        What `solution` was computed from.
    solution
        The result of `model.fit` or `model.project`.
    """
    scores = data.scorer.compute_scores(model.reconstruct(solution.decomposition))
    notes = data.tensor.notes
    if not solution.converged:
        notes += (f"The {model.name} fit was still improving after {MAX_ITERATIONS} iterations.",)
    return SynergyFit(
        model=model.name,
        rank=rank,
        r2=scores.r2,
        vaf=scores.vaf,
        r2_about_muscle_means=scores.r2_about_muscle_means,
        converged=solution.converged,
        agreement=solution.agreement,
        notes=notes,
        decomposition=solution.decomposition,
        labels=data.tensor.labels,
        muscle_vafs=scores.vaf_by_muscle,
        channel_scales=data.tensor.channel_scales,
    )
