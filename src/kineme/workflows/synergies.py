"""The synergy jobs of one subject: fit, zero-shot evaluation, and prediction of new targets.

Each job validates its output paths first, and writes nothing until its computation has finished.
Report modules are imported only when needed, because they load matplotlib.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Unpack

import xarray as xr
from numpy.typing import ArrayLike

from kineme.errors import InputError
from kineme.io.envelopes import (
    get_reading_notes,
    get_trial_targets,
    read_envelopes,
    write_envelopes,
)
from kineme.io.files import validate_output_path
from kineme.io.replacement import replace_together
from kineme.io.targets import read_targets
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable, raise_if_cancelled
from kineme.synergies.channels import cut_windows
from kineme.synergies.envelopes import EnvelopeTensor, format_names, validate_envelopes
from kineme.synergies.fitting import FitOptions
from kineme.synergies.methods import (
    DEFAULT_METHOD,
    accept_signed_data,
    get_methods_for_models,
    validate_methods,
)
from kineme.synergies.model_protocol import Rank
from kineme.synergies.models import PAPER_MODELS, are_all_signed
from kineme.synergies.prediction import (
    Prediction,
    TargetPredictor,
    ZeroShot,
    describe_folds,
    zero_shot,
)
from kineme.synergies.recruitment import list_unused_targets
from kineme.synergies.study import Study, run_study, select_models

_FIGURE_SUFFIXES = (".svg", ".png", ".pdf")
_MAX_DISPLAYED_NAMES = 24


class JobOptions(FitOptions, total=False):
    """`FitOptions`, and how to read the input.

    `subject`, `samples`, `exclude`, `include` and `axes` are as in `read_envelopes`, `coordinates`
    as in `read_targets`, and `window` as in `synergies.fit`.
    """

    subject: str | None
    samples: int | None
    exclude: Sequence[str]
    include: Sequence[str]
    axes: str | None
    coordinates: Sequence[str]
    window: float | None


class _Inputs(NamedTuple):
    """What `_read_inputs` returns."""

    tensor: EnvelopeTensor
    targets: xr.DataArray | None
    description: list[str]
    fit_options: FitOptions


@dataclass(frozen=True)
class FitResult:
    """The result of `fit_synergies`.

    Attributes
    ----------
    study
        The fits and, with targets, the recruitment and zero-shot scores.
    report_path
        The HTML report, or None without an output directory.
    inputs
        Sentences on the subject, columns and conditions that were used.
    """

    study: Study
    report_path: Path | None
    inputs: list[str]


@dataclass(frozen=True)
class ZeroShotResult:
    """The result of `evaluate_zero_shot`.

    Attributes
    ----------
    scores
        One item per prediction method.
    notes
        Warnings for the user.
    report_path
        The HTML report, or None without an output directory.
    inputs
        Sentences on the subject, columns and conditions that were used.
    """

    scores: list[ZeroShot]
    notes: list[str]
    report_path: Path | None
    inputs: list[str]


@dataclass(frozen=True)
class PredictionResult:
    """The result of `predict_envelopes`.

    Attributes
    ----------
    prediction
        The envelopes, their band and any warnings.
    output_path, figure_path
        The table and the figure that were written.
    inputs
        Sentences on the subject, columns and conditions that were used.
    """

    prediction: Prediction
    output_path: Path
    figure_path: Path
    inputs: list[str]


def fit_synergies(
    envelopes_path: Path,
    targets_path: Path | None = None,
    output_directory: Path | None = None,
    *,
    models: Sequence[str] = ("cp",),
    rank: Rank | str | None = None,
    normalise: str | None = None,
    bootstrap: int = 0,
    decode: bool = False,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **options: Unpack[JobOptions],
) -> FitResult:
    """Fit synergy models to a table of envelopes, and optionally write tables and a report.

    Parameters
    ----------
    envelopes_path
        The table of envelopes.
    targets_path
        A table of targets, which adds recruitment models and zero-shot evaluation.
    output_directory
        Where to write the tables, figures, saved fits and report. It adds the chance curves.
    models, rank, normalise, bootstrap, decode, seed
        As in `run_study`.
    force
        Whether to replace earlier results in `output_directory`. An input is never replaced.
    progress
        Called after each rank, fold and held-out target.
    stop_event
        Once set, the job raises `JobCancelledError` at its next step, before writing anything.
    **options
        See `JobOptions`.
    """
    progress = make_cancellable(progress, stop_event)
    if output_directory is not None:
        _validate_output_directory(output_directory, envelopes_path, targets_path, force=force)
    inputs = _read_inputs(envelopes_path, targets_path, options, signed=are_all_signed(models))
    study = run_study(
        inputs.tensor,
        inputs.targets,
        models=models,
        rank=rank,
        normalise=normalise,
        chance=output_directory is not None,
        bootstrap=bootstrap,
        decode=decode,
        seed=seed,
        progress=progress,
        **inputs.fit_options,
    )
    raise_if_cancelled(stop_event)
    if output_directory is None:
        return FitResult(study, None, inputs.description)
    from kineme.report.synergies.folder import write_study

    return FitResult(study, write_study(output_directory, study), inputs.description)


def evaluate_zero_shot(
    envelopes_path: Path,
    targets_path: Path | None,
    output_directory: Path | None = None,
    *,
    models: Sequence[str] = PAPER_MODELS,
    rank: Rank | str | None = None,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **options: Unpack[JobOptions],
) -> ZeroShotResult:
    """Score the default method, the baselines and the methods of `models` by leave-one-out.

    Parameters
    ----------
    envelopes_path, targets_path
        The envelopes and the table of targets. None takes the targets stored with the trials.
    output_directory
        If set, the complete study is computed and written there, as by `fit_synergies`.
    models, rank, seed, force, progress, stop_event, **options
        As in `fit_synergies`.
    """
    progress = make_cancellable(progress, stop_event)
    if output_directory is not None:
        _validate_output_directory(output_directory, envelopes_path, targets_path, force=force)
    tensor, targets, description, fit_options = _read_inputs(
        envelopes_path, targets_path, options, signed=are_all_signed(models), needs_targets=True
    )
    assert targets is not None
    if output_directory is not None:
        from kineme.report.synergies.folder import write_study

        study = run_study(
            tensor,
            targets,
            models=models,
            rank=rank,
            normalise="none",
            seed=seed,
            progress=progress,
            **fit_options,
        )
        raise_if_cancelled(stop_event)
        report_path = write_study(output_directory, study)
        return ZeroShotResult(study.zero_shot, study.notes, report_path, description)
    tensor, models = select_models(tensor, models)
    methods = get_methods_for_models(models, signed=tensor.is_signed)
    scores = zero_shot(
        tensor, targets, methods=methods, rank=rank, seed=seed, progress=progress, **fit_options
    )
    notes = [*tensor.notes, *describe_folds(len(scores[0].r2_by_condition))]
    return ZeroShotResult(scores, notes, None, description)


def fit_predictor(
    envelopes_path: Path,
    targets_path: Path | None,
    *,
    method: str = DEFAULT_METHOD,
    rank: Rank | str | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **options: Unpack[JobOptions],
) -> tuple[TargetPredictor, list[str]]:
    """Fit a predictor of new targets once, for interactive use. Nothing is written.

    Parameters
    ----------
    envelopes_path, targets_path, method, rank, seed, progress, stop_event, **options
        As in `predict_envelopes`.

    Returns
    -------
    predictor, inputs
        The predictor, and sentences on the subject, columns and conditions that were used.
    """
    progress = make_cancellable(progress, stop_event)
    validate_methods([method])
    tensor, targets, description, fit_options = _read_inputs(
        envelopes_path,
        targets_path,
        options,
        signed=accept_signed_data([method]),
        needs_targets=True,
    )
    assert targets is not None
    predictor = TargetPredictor(
        tensor, targets, method=method, rank=rank, seed=seed, progress=progress, **fit_options
    )
    return predictor, description


def predict_envelopes(
    envelopes_path: Path,
    targets_path: Path | None,
    at: ArrayLike,
    output_path: Path,
    *,
    figure_path: Path | None = None,
    method: str = DEFAULT_METHOD,
    rank: Rank | str | None = None,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **options: Unpack[JobOptions],
) -> PredictionResult:
    """Predict the envelopes at new targets, and write them as a table and a figure.

    Parameters
    ----------
    envelopes_path, targets_path
        The envelopes and the table of targets. None takes the targets stored with the trials.
    at, method, rank, seed
        As in `synergies.predict`.
    output_path
        The table to write.
    figure_path
        The SVG, PNG or PDF file to write. By default, `output_path` with the suffix ".svg".
    force
        Whether to replace existing outputs. An input is never replaced.
    progress, stop_event, **options
        As in `fit_synergies`.
    """
    from kineme.report.synergies.figures import write_prediction_figure

    input_paths = [path for path in (envelopes_path, targets_path) if path is not None]
    validate_output_path(output_path, input_paths, force=force)
    figure_path = figure_path or output_path.with_suffix(".svg")
    has_figure_suffix = figure_path.suffix.lower() in _FIGURE_SUFFIXES
    if not has_figure_suffix or figure_path.resolve() == output_path.resolve():
        remedy = f"Give the figure a separate file that ends in {', '.join(_FIGURE_SUFFIXES)}."
        raise InputError("cannot hold the figure", remedy, figure_path)
    validate_output_path(figure_path, input_paths, force=force)
    predictor, description = fit_predictor(
        envelopes_path,
        targets_path,
        method=method,
        rank=rank,
        seed=seed,
        progress=progress,
        stop_event=stop_event,
        **options,
    )
    prediction = predictor.predict(at)
    raise_if_cancelled(stop_event)
    with replace_together():
        write_envelopes(output_path, prediction.envelopes)
        write_prediction_figure(figure_path, prediction)
    return PredictionResult(prediction, output_path, figure_path, description)


def _validate_output_directory(directory: Path, *input_paths: Path | None, force: bool) -> None:
    """Raise `InputError` if a study cannot be written to `directory`."""
    from kineme.report.synergies.output_files import validate_output_directory

    validate_output_directory(directory, filter(None, input_paths), force=force)


def _read_inputs(
    envelopes_path: Path,
    targets_path: Path | None,
    options: JobOptions,
    *,
    signed: bool,
    needs_targets: bool = False,
) -> _Inputs:
    """Read and validate the envelopes and any targets, removing the keys used from `options`."""
    coordinates = options.pop("coordinates", ())
    emg = read_envelopes(
        envelopes_path,
        subject=options.pop("subject", None),
        samples=options.pop("samples", None),
        exclude=options.pop("exclude", ()),
        include=options.pop("include", ()),
        axes=options.pop("axes", None),
        muscles_only=not signed,
    )
    tensor = validate_envelopes(
        emg, signed=signed, clip_negative=options.get("clip_negative", False)
    )
    tensor = cut_windows(tensor, options.pop("window", None))
    conditions = tensor.labels.get_unique_conditions()
    description = [
        f"Data: {tensor.labels.describe_size()}",
        f"Channels: {', '.join(tensor.labels.muscles)}",
        f"Conditions: {format_names(conditions, _MAX_DISPLAYED_NAMES)}",
    ]
    if subject := emg.encoding.get("subject"):
        other_names = format_names(
            list(emg.encoding.get("other_subjects", ())), _MAX_DISPLAYED_NAMES
        )
        description.insert(
            0, f"Subject: {subject}" + (other_names and f" (left out: {other_names})")
        )

    targets = None
    if targets_path is not None:
        targets = read_targets(targets_path, coordinates=coordinates)
    elif needs_targets and (targets := get_trial_targets(emg)) is None:
        raise InputError(
            "holds no targets", "Give a table of them with `targets=`.", envelopes_path
        )
    if targets is not None:
        description.append(f"Target coordinates: {', '.join(targets['coordinate'].values)}")
        notes = list(get_reading_notes(targets))
        if unused_names := list_unused_targets(conditions, targets):
            notes.append(f"Targets without trials are left out: {format_names(unused_names)}.")
        tensor = replace(tensor, notes=(*tensor.notes, *notes))
    return _Inputs(tensor, targets, description, options)
