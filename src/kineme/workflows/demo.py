"""The demo: recognition and synergy analysis of simulated data, and one figure of both."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from kineme import synergies
from kineme.errors import BadClipsError, InputError
from kineme.io.clips import Clip
from kineme.io.dataset import read_dataset
from kineme.io.recordings import Events, RecordingKind, Video
from kineme.io.targets import write_targets
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable
from kineme.recognition.ablation import run_ablation
from kineme.recognition.evaluation import evaluate
from kineme.recognition.fitting import train_model
from kineme.recognition.model import Prediction
from kineme.recognition.recipes import resolve_recipe
from kineme.recognition.serialization import load_model, save_model
from kineme.report.demo import write_demo_figure
from kineme.report.recognition import write_evaluation_report
from kineme.report.synergies.figures import write_prediction_figure
from kineme.report.synergies.folder import write_study
from kineme.simulate.reaching import simulate_reaching
from kineme.synergies.metrics import compute_r2
from kineme.workflows.compilation import compile_in_parallel
from kineme.workflows.simulated_clips import write_simulated_clips

SIMULATION_NOTICE = (
    "All data here are simulated. Real people are harder, so expect lower accuracy on them."
)
TRAINING_SUBJECT_COUNT = 5
"""Each subject performs each movement once, so this is also the number of clips per class."""

_TEST_SUBJECT_COUNT = 4
_TRAINING_DIRECTORY_NAME, _TEST_DIRECTORY_NAME = "taught", "new"
_SHOT_COUNTS = (1, 2, None)
"""Clips per class in the evaluation report. None uses all."""
_SYNERGY_COUNT = 4
_SAMPLES_PER_TRIAL = 50
_NEW_TARGET = (0.5, 0.4)
"""A position between the simulated targets."""


@dataclass(frozen=True)
class RecognitionDemoResult:
    """The recognition demo for one kind of recording.

    Attributes
    ----------
    kind
        Video or events.
    correct_count, test_count
        The correctly classified test clips, and all test clips.
    model_path, report_path
        The trained model, and its evaluation report.
    test_directory
        The clips of the test subjects.
    examples
        One clip per movement of the first test subject, with its prediction.
    """

    kind: RecordingKind
    correct_count: int
    test_count: int
    model_path: Path
    report_path: Path
    test_directory: Path
    examples: list[tuple[Clip, Prediction]]


@dataclass(frozen=True)
class SynergyDemoResult:
    """The synergy demo, compared with the simulation's ground truth.

    Attributes
    ----------
    report_path
        The study's HTML page.
    envelopes_path, targets_path
        The simulated input tables.
    fit_path, prediction_path
        The CP fit, and the envelopes predicted for a new target.
    true_rank, rank
        The simulated number of synergies, and the CP rank that the elbow rule selected.
    r2
        The R² of the CP fit.
    min_cosine
        The lowest cosine between a true spatial module and its matched estimate.
    zero_shot_r2, interpolation_r2
        The leave-one-target-out R² of the default method, and of linear interpolation.
    new_target_r2
        The R² of the prediction for the new target, against a simulated reach to it.
    targets, predicted_envelopes
        The contents of `targets_path` and `prediction_path`.
    """

    report_path: Path
    envelopes_path: Path
    targets_path: Path
    fit_path: Path
    prediction_path: Path
    true_rank: int
    rank: int
    r2: float
    min_cosine: float
    zero_shot_r2: float
    interpolation_r2: float
    new_target_r2: float
    targets: xr.DataArray
    predicted_envelopes: xr.DataArray


@dataclass(frozen=True)
class DemoResult:
    """The result of `run_demo`.

    Attributes
    ----------
    recognition
        One result for video, and one for events.
    synergies
        The result on simulated EMG.
    figure_path
        The overview figure of both.
    """

    recognition: list[RecognitionDemoResult]
    synergies: SynergyDemoResult
    figure_path: Path


def run_demo(
    output_directory: Path,
    *,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> DemoResult:
    """Simulate clips and EMG, analyze both, and write all inputs, models and reports.

    Parameters
    ----------
    output_directory
        Receives the subdirectories video, events and synergies, and the figure demo.png.
    seed
        Seed of the simulations and of every random step.
    force
        Whether to write into a directory that is not empty, replacing an earlier demo's files.
    progress
        Called as each stage advances.
    stop_event
        Once set, the job raises `JobCancelledError`. Files that are complete by then remain.
    """
    progress = make_cancellable(progress, stop_event)
    _validate_output_directory(output_directory, force=force)
    kinds = RecordingKind.VIDEO, RecordingKind.EVENTS
    with compile_in_parallel(progress) as compilation:
        for kind in kinds:
            _write_clips(output_directory / kind, kind, seed, progress)
        compilation.finish_synergies()
        synergy_result = run_synergy_demo(
            output_directory / "synergies", seed=seed, progress=progress
        )
        compilation.finish_recognition()
        recognition = [
            run_recognition_demo(output_directory / kind, kind, seed=seed, progress=progress)
            for kind in kinds
        ]
    figure_path = output_directory / "demo.png"
    _write_overview_figure(figure_path, recognition, synergy_result)
    return DemoResult(recognition, synergy_result, figure_path)


def run_recognition_demo(
    directory: Path, kind: RecordingKind, *, seed: int, progress: ProgressCallback
) -> RecognitionDemoResult:
    """Train a model on simulated subjects, and test it on other simulated subjects.

    Parameters
    ----------
    directory
        Holds the clips, and receives the model and the report. Existing files are replaced.
    kind
        Whether the clips are video or events.
    seed
        Seed of the training and the evaluation.
    progress
        Called as each stage advances.
    """
    test_directory = directory / _TEST_DIRECTORY_NAME
    training_data = read_dataset(directory / _TRAINING_DIRECTORY_NAME)
    test_data = read_dataset(test_directory)

    model_path = directory / "model.kineme"
    recipe = resolve_recipe("motion")
    model, _ = train_model(training_data.examples, recipe, seed=seed, progress=progress)
    save_model(model, model_path)

    test_clips = [example.clip for example in test_data.examples]
    batch = load_model(model_path).predict_batch(test_clips, progress=progress)
    if batch.errors:
        raise BadClipsError(list(batch.errors.values()))
    predictions = list(batch.values.values())
    correct_count = sum(
        prediction.label == example.label
        for prediction, example in zip(predictions, test_data.examples, strict=True)
    )
    classified_clips = list(zip(test_clips, predictions, strict=True))

    report_path = directory / "report.html"
    evaluation = evaluate(
        training_data, test_data, recipe=recipe, draws=8, seed=seed, progress=progress
    )
    write_evaluation_report(
        report_path,
        evaluation,
        [evaluation.result(shot_count) for shot_count in _SHOT_COUNTS],
        run_ablation(evaluation, _SHOT_COUNTS, progress),
        title=f"kineme demo: {kind}",
        notice=SIMULATION_NOTICE,
    )
    return RecognitionDemoResult(
        kind=kind,
        correct_count=correct_count,
        test_count=len(test_clips),
        model_path=model_path,
        report_path=report_path,
        test_directory=test_directory,
        examples=classified_clips[::_TEST_SUBJECT_COUNT],  # Ordered by movement, then by subject.
    )


def run_synergy_demo(
    directory: Path, *, seed: int, progress: ProgressCallback
) -> SynergyDemoResult:
    """Simulate reaching EMG, recover its synergies, and predict a reach to a new target.

    Parameters
    ----------
    directory
        Receives the input tables, the study and the prediction. Existing files are replaced.
    seed
        Seed of the simulation and of the fits.
    progress
        Called as each stage advances.
    """
    simulation = simulate_reaching(modules=_SYNERGY_COUNT, samples=_SAMPLES_PER_TRIAL, seed=seed)
    envelopes, targets = simulation.envelopes, simulation.targets
    envelopes_path, targets_path = directory / "envelopes.csv", directory / "targets.csv"
    synergies.write_envelopes(envelopes_path, envelopes)
    write_targets(targets_path, targets)

    study = synergies.run_study(
        envelopes, targets, max_rank=7, starts=3, seed=seed, progress=progress
    )

    prediction_path = directory / "predicted.csv"
    prediction = synergies.predict(envelopes, targets, _NEW_TARGET, seed=seed, progress=progress)
    synergies.write_envelopes(prediction_path, prediction.envelopes)
    write_prediction_figure(prediction_path.with_suffix(".svg"), prediction)
    new_reach = simulate_reaching(
        np.array([_NEW_TARGET]), modules=_SYNERGY_COUNT, samples=_SAMPLES_PER_TRIAL, seed=seed
    )

    cp_fit = study.fits[0]
    _, _, cosines = synergies.match_modules(simulation.spatial, np.asarray(cp_fit.spatial))
    r2_by_method = {result.method: result.r2 for result in study.zero_shot}
    return SynergyDemoResult(
        report_path=write_study(directory, study),
        envelopes_path=envelopes_path,
        targets_path=targets_path,
        fit_path=directory / "cp.synergies",
        prediction_path=prediction_path,
        true_rank=_SYNERGY_COUNT,
        rank=cp_fit.coefficients.sizes["module"],
        r2=cp_fit.r2,
        min_cosine=float(cosines.min()),
        zero_shot_r2=r2_by_method["default"],
        interpolation_r2=r2_by_method["baseline/linear"],
        new_target_r2=compute_r2(new_reach.envelopes.values, prediction.envelopes.values),
        targets=targets,
        predicted_envelopes=prediction.envelopes,
    )


def _validate_output_directory(directory: Path, *, force: bool) -> None:
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError("already exists as a file", "Choose another directory.", directory)
    if not force and any(directory.iterdir()):
        remedy = "Choose another directory, or pass `force=True`."
        raise InputError("already exists", remedy, directory)


def _write_clips(
    directory: Path, kind: RecordingKind, seed: int, progress: ProgressCallback
) -> None:
    subjects = range(TRAINING_SUBJECT_COUNT + _TEST_SUBJECT_COUNT)
    for name, indices in (
        (_TRAINING_DIRECTORY_NAME, subjects[:TRAINING_SUBJECT_COUNT]),
        (_TEST_DIRECTORY_NAME, subjects[TRAINING_SUBJECT_COUNT:]),
    ):
        write_simulated_clips(directory / name, kind, indices, seed=seed, progress=progress)


def _write_overview_figure(
    path: Path, recognition: Sequence[RecognitionDemoResult], synergy_result: SynergyDemoResult
) -> None:
    """Draw each movement once, dividing the movements among the kinds of recording."""
    examples = [
        (recording, prediction)
        for offset, result in enumerate(recognition)
        for clip, prediction in result.examples[offset :: len(recognition)]
        if isinstance(recording := clip.read(), Video | Events)
    ]
    write_demo_figure(
        path,
        examples,
        synergies.load(synergy_result.fit_path),
        synergy_result.targets,
        synergy_result.predicted_envelopes,
    )
