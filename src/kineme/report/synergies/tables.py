"""A study as tidy tables: one observation per row, with muscles and conditions by name."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import xarray as xr

from kineme.synergies import Study, SynergyFit
from kineme.synergies.model_protocol import format_rank
from kineme.synergies.models import MODELS

Rows: TypeAlias = Iterable[Sequence[object]]

# Keys of `SynergyFit.summary`.
_SUMMARY_COLUMNS = ("r2", "vaf", "r2_about_muscle_means", "parameters", "converged", "agreement")
# The header row of each output table, by file name.
TABLES = {
    "summary.csv": ("model", "rank", *_SUMMARY_COLUMNS),
    "spatial_modules.csv": ("model", "module", "muscle", "weight"),
    "temporal_modules.csv": ("model", "module", "time", "activation"),
    "spatiotemporal_modules.csv": ("model", "module", "muscle", "lag", "activation"),
    "spatial_intervals.csv": ("model", "module", "muscle", "lower", "upper"),
    "temporal_intervals.csv": ("model", "module", "time", "lower", "upper"),
    "spatiotemporal_intervals.csv": ("model", "module", "muscle", "lag", "lower", "upper"),
    "delays.csv": ("condition", "trial", "module", "delay"),
    "muscles.csv": ("model", "muscle", "vaf"),
    "rank_rules.csv": ("model", "rule", "rank"),
    "decoding.csv": ("model", "rank", "accuracy", "chance"),
    "rank_curves.csv": ("model", "rank", "r2", "vaf", "held_out_r2", "chance_r2"),
    "recruitment.csv": ("model", "recruitment", "r2", "held_out_r2"),
    "zero_shot.csv": ("method", "r2"),
    "zero_shot_by_condition.csv": ("method", "condition", "r2"),
    **{
        f"coefficients_{name}.csv": ("condition", "trial", *model.coefficient_dims, "coefficient")
        for name, model in MODELS.items()
    },
}


def build_study_rows(study: Study) -> dict[str, Rows]:
    """Return the rows of `TABLES` for `study`, with coefficient tables for its models only."""
    fits, scores = study.fits, study.zero_shot
    return {
        "summary.csv": [
            (fit.model, format_rank(fit.rank), *(fit.summary()[key] for key in _SUMMARY_COLUMNS))
            for fit in fits
        ],
        "spatial_modules.csv": _build_array_rows(fits, "spatial"),
        "temporal_modules.csv": _build_array_rows(fits, "temporal"),
        "spatiotemporal_modules.csv": _build_array_rows(fits, "spatiotemporal"),
        **{
            f"{kind}_intervals.csv": [
                row for fit in fits for row in _build_interval_rows(fit, kind)
            ]
            for kind in ("spatial", "temporal", "spatiotemporal")
        },
        "delays.csv": [
            row for fit in fits if fit.delays is not None for row in _build_trial_rows(fit.delays)
        ],
        "rank_rules.csv": [
            (fit.model, rule, rank and format_rank(rank))
            for fit in fits
            if fit.curve is not None
            for rule, rank in fit.curve.choices.items()
        ],
        "decoding.csv": [
            (fit.model, format_rank(rank), accuracy, fit.decoding.chance)
            for fit in fits
            if fit.decoding is not None
            for rank, accuracy in zip(fit.decoding.ranks, fit.decoding.accuracies, strict=True)
        ],
        "muscles.csv": _build_array_rows(fits, "vaf_by_muscle"),
        "rank_curves.csv": [row for fit in fits for row in _build_curve_rows(fit)],
        "recruitment.csv": [
            (result.model, result.recruitment, result.r2, result.held_out_r2)
            for result in study.recruitment
        ],
        "zero_shot.csv": [(score.method, score.r2) for score in scores],
        "zero_shot_by_condition.csv": [
            (score.method, *item) for score in scores for item in score.r2_by_condition.items()
        ],
        **{f"coefficients_{fit.model}.csv": _build_trial_rows(fit.coefficients) for fit in fits},
    }


def _build_interval_rows(fit: SynergyFit, kind: str) -> Rows:
    """Return (model, *labels, lower, upper) rows, if `fit` has an interval on modules of `kind`."""
    if fit.intervals is None or kind not in fit.intervals.bounds:
        return []
    lower, upper = map(_flatten_array, fit.get_interval(kind))
    return [(fit.model, *row, upper_row[-1]) for row, upper_row in zip(lower, upper, strict=True)]


def _build_trial_rows(values: xr.DataArray) -> Rows:
    """Return (condition, trial, *labels, value) rows, lazily."""
    conditions = values["condition"].values.repeat(values[0].size).tolist()
    return (
        (condition, *row) for condition, row in zip(conditions, _flatten_array(values), strict=True)
    )


def _flatten_array(array: xr.DataArray) -> Iterator[tuple[object, ...]]:
    """Yield the labels and the value of each entry, in C order."""
    labels = itertools.product(*(array[dim].values.tolist() for dim in array.dims))
    values = array.values.ravel().tolist()
    return ((*label, value) for label, value in zip(labels, values, strict=True))


def _build_array_rows(fits: Sequence[SynergyFit], name: str) -> Rows:
    """Return (model, *labels, value) rows of the attribute `name` of each fit that has it."""
    arrays = {fit.model: getattr(fit, name) for fit in fits}
    return [
        (model, *row)
        for model, array in arrays.items()
        if array is not None
        for row in _flatten_array(array)
    ]


def _build_curve_rows(fit: SynergyFit) -> Rows:
    """Return one row per rank, with None for scores that were not computed."""
    curve = fit.curve
    if curve is None:
        return []
    columns = (curve.r2, curve.vaf, curve.held_out_r2 or (), curve.chance_r2 or ())
    return [
        (fit.model, *row) for row in itertools.zip_longest(map(format_rank, curve.ranks), *columns)
    ]
