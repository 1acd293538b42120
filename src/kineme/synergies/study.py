"""The complete analysis of one subject: decompositions, recruitment and zero-shot prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import xarray as xr

from kineme.progress import ProgressCallback, ignore_progress
from kineme.synergies.channels import normalise_channels
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import EnvelopesLike, EnvelopeTensor, validate_envelopes
from kineme.synergies.fitting import FitOptions, fit
from kineme.synergies.methods import get_methods_for_models
from kineme.synergies.methods_paragraph import describe_fits
from kineme.synergies.model_protocol import Rank, format_rank
from kineme.synergies.models import (
    PAPER_MODELS,
    are_all_signed,
    get_model_by_name,
    get_rank_for_model,
    needs_time_course,
)
from kineme.synergies.prediction import ZeroShot, describe_folds, zero_shot
from kineme.synergies.recruitment import (
    MIN_TRAINING_TARGETS,
    RecruitmentFit,
    TargetsLike,
    fit_recruitment,
    select_targets,
)
from kineme.synergies.result import SynergyFit


@dataclass(frozen=True, eq=False)
class Study(Displayable):
    """The result of `run_study`.

    Attributes
    ----------
    fits
        One fit per model.
    means
        The recorded envelopes, shape (muscle, trial, time), with one mean trial per condition.
    reconstructed
        The same means, reconstructed by the first fit.
    targets
        The coordinates of the conditions, if any were provided.
    recruitment
        Each recruitment model on each fit; empty without targets.
    zero_shot
        The scores of each prediction method; empty without targets.
    """

    _plot_function = "kineme.report.synergies.score_figures:plot_study"

    fits: list[SynergyFit]
    means: xr.DataArray
    reconstructed: xr.DataArray
    targets: xr.DataArray | None
    recruitment: list[RecruitmentFit]
    zero_shot: list[ZeroShot]

    @property
    def notes(self) -> list[str]:
        """The notes of all fits, without duplicates."""
        notes = list(dict.fromkeys(note for result in self.fits for note in result.notes))
        return notes + ([] if self.targets is None else describe_folds(len(self.targets)))

    @property
    def methods(self) -> str:
        """A paragraph on the data, exclusions, algorithms and settings, for a manuscript."""
        sentences = [describe_fits(self.fits)]
        if self.targets is not None:
            sentences.append(
                "Coefficients were regressed on the target coordinates by linear and radial basis "
                "function models. For zero-shot prediction, the mean envelopes of each target were "
                "predicted with modules, ranks and regressions fitted to other targets only."
            )
            sentences += describe_folds(len(self.targets))
        return " ".join(sentences)

    def _build_display_table(self) -> DisplayTable:
        header = ("model", "rank", "R²", "VAF", "parameters", "agreement")
        rows = [
            (fit.model, format_rank(fit.rank), fit.r2, fit.vaf, fit.parameters, fit.agreement)
            for fit in self.fits
        ]
        title = f"Synergy study: {self.fits[0].labels.describe_size()}"
        return DisplayTable(title, header, rows, self.notes)


def select_models(
    tensor: EnvelopeTensor, models: Sequence[str]
) -> tuple[EnvelopeTensor, Sequence[str]]:
    """Drop those of several `models` that need a time course which `tensor` lacks, with a note."""
    usable = [name for name in models if not needs_time_course(get_model_by_name(name))]
    if tensor.values.shape[2] > 1 or len(usable) in (0, len(models)):
        return tensor, models
    omitted = " and ".join(name for name in models if name not in usable)
    note = f"A trial has one value per muscle, so the {omitted} model is left out."
    return replace(tensor, notes=(*tensor.notes, note)), usable


def run_study(
    emg: EnvelopesLike,
    targets: TargetsLike | None = None,
    *,
    models: Sequence[str] = PAPER_MODELS,
    rank: Rank | str | None = None,
    normalise: str | None = None,
    chance: bool = True,
    bootstrap: int = 0,
    decode: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[FitOptions],
) -> Study:
    """Fit several models and, given targets, evaluate recruitment and zero-shot prediction.

    Parameters
    ----------
    emg
        Envelopes of shape (muscle, trial, time), with NaN for missing entries.
    targets
        The coordinates of each condition; at least four.
    models
        Keys of `MODELS`.
    rank
        As in `fit`. Of a pair, the spatial and the temporal model take their own count, and CP
        the larger.
    normalise
        As in `fit`. Zero-shot prediction uses the original scale, so that no held-out target
        affects it.
    chance, bootstrap, decode, seed, progress, **options
        As in `fit`.
    """
    original = validate_envelopes(
        emg, signed=are_all_signed(models), clip_negative=options.get("clip_negative", False)
    )
    original, models = select_models(original, models)
    tensor = normalise_channels(original, normalise)
    selected_targets = None
    if targets is not None:
        conditions = tensor.labels.get_unique_conditions()
        selected_targets = select_targets(conditions, targets, min_count=MIN_TRAINING_TARGETS + 1)
    fits = [
        fit(
            tensor,
            model,
            get_rank_for_model(model, rank, models),
            normalise="none",
            chance=chance,
            bootstrap=bootstrap,
            decode=decode,
            seed=seed,
            progress=progress,
            **options,
        )
        for model in models
    ]
    means = tensor.average_by_condition()
    reconstructed = replace(tensor, values=fits[0].reconstruct().values).average_by_condition()
    recruitment: list[RecruitmentFit] = []
    scores: list[ZeroShot] = []
    if selected_targets is not None:
        for result in fits:
            recruitment += fit_recruitment(result, selected_targets)
        scores = zero_shot(
            original,
            selected_targets,
            methods=get_methods_for_models(models, signed=tensor.is_signed),
            rank=rank,
            seed=seed,
            progress=progress,
            **options,
        )
    return Study(
        fits=fits,
        means=means.labels.label_array(means.values),
        reconstructed=means.labels.label_array(reconstructed.values),
        targets=selected_targets,
        recruitment=recruitment,
        zero_shot=scores,
    )
