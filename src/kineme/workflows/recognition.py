"""The train, predict and evaluate jobs: validate the outputs, compute, and write the files.

A job that is cancelled through `stop_event` raises `JobCancelledError` and writes nothing.
Whatever plain prediction does not need is imported lazily, above all matplotlib.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.dataset import Dataset, Example, Label, read_unlabelled
from kineme.io.files import validate_output_path
from kineme.io.replacement import replace_together
from kineme.io.table import write_table
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable, raise_if_cancelled
from kineme.recognition.fitting import remove_recordings, train_model, update_model
from kineme.recognition.model import Model, Prediction
from kineme.recognition.recipes import PAPER, Recipe, resolve_recipe
from kineme.recognition.selection import describe_recipe
from kineme.recognition.serialization import load_model, save_model

if TYPE_CHECKING:
    from kineme.recognition.ablation import AccuracyTable
    from kineme.recognition.evaluation import Evaluation, Result

MAX_EXPLAINED_CLIPS = 30
"""The limit on the clips of one explanation page, which embeds three figures for each."""


@dataclass(frozen=True)
class TrainingResult:
    """The result of `run_training`.

    Parameters
    ----------
    model
        The model that was written.
    notes
        Messages for the user about skipped, repeated and suspect clips.
    """

    model: Model
    notes: list[str]

    @property
    def recipe_description(self) -> str:
        """One sentence on the model's recipe, and on why it was selected."""
        return describe_recipe(self.model.pipeline.recipe, self.model.recipe_reason)

    @property
    def outlier_names(self) -> tuple[str, ...]:
        """The `Example.name` of each clip that is unlike the rest of its class."""
        return self.model.outlier_names


@dataclass(frozen=True)
class PredictionResult:
    """The result of `run_prediction`.

    Parameters
    ----------
    datasets
        What each input path held, including the files that were ignored.
    predictions
        Each usable clip with its prediction, in input order.
    errors
        The error of each unusable clip, in input order.
    is_graded
        Whether the model predicts grades.
    """

    datasets: list[Dataset]
    predictions: list[tuple[Clip, Prediction]]
    errors: list[InputError]
    is_graded: bool

    def to_records(self) -> list[dict[str, Any]]:
        """Return each prediction as JSON values, under the documented keys."""
        return [_build_record(clip, prediction) for clip, prediction in self.predictions]

    def to_table(self, *, include_grade: bool = True) -> tuple[list[str], list[list[object]]]:
        """Return the header and the rows of the table of predictions.

        Parameters
        ----------
        include_grade
            Whether to include the column `grade`.
        """
        header = ["path"]
        if any(example.clip.has_interval for data in self.datasets for example in data.examples):
            header += ["start_s", "end_s"]
        header.append("label")
        if include_grade:
            header.append("grade")
        header += ["confidence", "known", "warnings"]
        rows = [[_format_cell(record.get(key)) for key in header] for record in self.to_records()]
        return header, rows


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `run_evaluation`.

    Parameters
    ----------
    evaluation
        The clips, classes and splits, and the notes for the user.
    results
        The metrics for each number of shots.
    paper_tables
        The result of `compute_dvs_gesture_tables`, or empty if it was not requested.
    """

    evaluation: "Evaluation"
    results: "list[Result]"
    paper_tables: "dict[str, AccuracyTable]"

    def to_record(self) -> dict[str, Any]:
        """Return the split, metrics and tables as JSON values, under the documented keys."""
        results = []
        for result in self.results:
            record = {
                "shots": result.shots or "all",
                "accuracy": result.accuracy,
                "sd": result.sd,
                "splits": result.splits,
                "calibration_error": result.calibration_error,
            }
            if result.grades:
                record.update(vars(result.grades))
            results.append(record)
        description = self.evaluation.splits.description
        recipe_name = self.evaluation.recipe.name
        return {
            "split": description,
            "recipe": recipe_name,
            "results": results,
            **self.paper_tables,
        }


def run_training(
    dataset: Dataset,
    output_path: Path,
    *,
    recipe: str | Recipe | None = None,
    locate: str | Sequence[float] | None = None,
    add_to: Path | None = None,
    sensor: tuple[int, int] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> TrainingResult:
    """Train a model, or extend a saved one, and write the model file.

    Parameters
    ----------
    dataset
        The labelled clips, from `read_dataset`.
    output_path
        The model file to write. It cannot be an input.
    recipe
        "default", "motion", "pose", "paper", or a custom `Recipe`. None means "default".
    locate, sensor
        As in `Pipeline.from_recipe`.
    add_to
        A model file whose training clips, recipe, locator and seed are reused.
    skip_bad
        Whether to continue without unusable clips.
    seed
        The seed of every random step of a new model.
    force
        Whether `output_path` may be replaced.
    progress
        Called after each clip is read.
    stop_event
        Cancels the job once it is set.

    Raises
    ------
    InputError
        If `add_to` is combined with `recipe` or `locate`, or an input or the output is invalid.
    """
    progress = make_cancellable(progress, stop_event)
    if add_to and (recipe or locate):
        raise InputError(
            "keeps its own recipe and locator", "Omit `recipe=` and `locate=`.", add_to
        )
    input_paths = [*dataset.files, add_to] if add_to else dataset.files
    validate_output_path(output_path, input_paths, force=force)
    if add_to:
        base_model = load_model(add_to).with_sensor(sensor)
        model, notes = update_model(
            base_model, dataset.examples, skip_bad=skip_bad, progress=progress
        )
    else:
        model, notes = train_model(
            dataset.examples,
            resolve_recipe(recipe or "default"),
            locate=locate,
            sensor=sensor,
            seed=seed,
            skip_bad=skip_bad,
            progress=progress,
        )
    raise_if_cancelled(stop_event)
    save_model(model, output_path)
    return TrainingResult(model, notes)


def remove_training_clips(model_path: Path, clips: Sequence[Clip]) -> int:
    """Refit a model without some recordings, such as one person's, and replace its file.

    The file is deleted if too few clips remain to fit its adapter.

    Parameters
    ----------
    model_path
        The model file.
    clips
        Clips whose recordings still exist. Every training clip cut from one of them is removed.

    Returns
    -------
    removed_count
        The number of training clips removed. If it is 0, the file is unchanged.
    """
    model = load_model(model_path)
    recording_ids = {clip.compute_recording_id() for clip in clips}
    records = model.training_set.records
    removed_count = sum(record.recording_id in recording_ids for record in records)
    if removed_count:
        try:
            new_model = remove_recordings(model, recording_ids)
        except InputError:  # The recipe paper needs two classes.
            new_model = None
        if new_model:
            save_model(new_model, model_path)
        else:
            model_path.unlink()
    return removed_count


def run_prediction(
    model_path: Path,
    input_paths: Sequence[Path],
    *,
    label: Label | None = None,
    side: str | None = None,
    sensor: tuple[int, int] | None = None,
    table_path: Path | None = None,
    explanation_path: Path | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> PredictionResult:
    """Predict the label and grade of new clips. An unusable clip does not stop the others.

    No file is written if every clip is unusable.

    Parameters
    ----------
    model_path
        The model file.
    input_paths
        Clips, directories of clips, or manifests.
    label
        The exercise to grade within, which overrides a manifest's. Needs a graded model.
    side
        "left" or "right", for clips that have no side in a manifest.
    sensor
        The (width, height), in pixels, for events that declare no sensor size. By default, the
        model's.
    table_path
        A CSV file to write, with one row per usable clip.
    explanation_path
        An HTML page to write, for at most `MAX_EXPLAINED_CLIPS` clips.
    force
        Whether the output files may be replaced.
    progress
        Called after each clip is read.
    stop_event
        Cancels the job once it is set.

    Raises
    ------
    InputError
        If the model, `label`, a manifest or an output path is invalid.
    """
    progress = make_cancellable(progress, stop_event)
    model = load_model(model_path).with_sensor(sensor)
    if label is not None and not model.is_graded:
        raise InputError("was trained without grades", "Omit `label=`.", model_path)
    model.get_label_index(label)  # Fail before reading any clip.
    datasets = [read_unlabelled(path) for path in input_paths]
    input_files = [model_path, *(file for dataset in datasets for file in dataset.files)]
    examples = [example for dataset in datasets for example in dataset.examples]
    _validate_prediction_outputs(table_path, explanation_path, input_files, examples, force)

    clips = [replace(example.clip, side=example.clip.side or side) for example in examples]
    labels = [(label or example.label) if model.is_graded else None for example in examples]
    named_explanations = []
    if explanation_path:
        from kineme.recognition.explanation import explain_predictions

        explanations = explain_predictions(model, clips, labels, progress)
        predictions = {index: value.prediction for index, value in explanations.values.items()}
        errors = explanations.errors
        named_explanations = [
            (examples[index].name, value) for index, value in explanations.values.items()
        ]
    else:
        batch = model.predict_batch(clips, labels, progress)
        predictions, errors = batch.values, batch.errors
    result = PredictionResult(
        datasets=datasets,
        predictions=[(clips[index], prediction) for index, prediction in predictions.items()],
        errors=list(errors.values()),
        is_graded=model.is_graded,
    )

    raise_if_cancelled(stop_event)
    with replace_together():
        if table_path and predictions:
            write_table(table_path, *result.to_table())
        if explanation_path and predictions:
            from kineme.report.recognition import write_explanation_report

            write_explanation_report(explanation_path, model, named_explanations)
    return result


def run_evaluation(
    dataset: Dataset,
    test_dataset: Dataset | None = None,
    *,
    shots: Sequence[int | None] = (None,),
    recipe: str | Recipe = "default",
    locate: str | None = None,
    sensor: tuple[int, int] | None = None,
    draws: int = 24,
    skip_bad: bool = False,
    seed: int = 0,
    paper_tables: bool = False,
    report_path: Path | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> EvaluationResult:
    """Measure the accuracy of a recipe on held-out subjects or recordings.

    Parameters
    ----------
    dataset, test_dataset
        The `data` and `test` of `evaluate`.
    shots
        The numbers of training clips per class to evaluate, with None for all clips.
    recipe, locate, sensor, draws, skip_bad, seed
        As in `evaluate`.
    paper_tables
        Whether to compute the paper's tables 1 and 5. Needs DVS128 Gesture and the recipe `paper`.
    report_path
        An HTML page to write, for which the ablations are also run.
    force
        Whether `report_path` may be replaced.
    progress
        Called after each clip, split and ablation.
    stop_event
        Cancels the job once it is set.

    Raises
    ------
    InputError
        If `shots` is empty, `paper_tables` is set with another recipe, `report_path` is invalid,
        or as in `evaluate`.
    """
    from kineme.recognition.ablation import compute_dvs_gesture_tables, run_ablation
    from kineme.recognition.evaluation import evaluate

    progress = make_cancellable(progress, stop_event)
    recipe = resolve_recipe(recipe)
    if not shots:
        raise InputError("shots is empty", "Give at least one number of shots, or None for all.")
    if paper_tables and recipe.name != PAPER.name:
        raise InputError(
            f"`paper_tables=True` needs the recipe paper, but the recipe is {recipe.name}",
            "Use `recipe='paper'`.",
        )
    if report_path:
        input_files = [*dataset.files, *(test_dataset.files if test_dataset else [])]
        validate_output_path(report_path, input_files, force=force)
    evaluation = evaluate(
        dataset,
        test_dataset,
        recipe=recipe,
        locate=locate,
        sensor=sensor,
        draws=draws,
        seed=seed,
        skip_bad=skip_bad,
        progress=progress,
    )
    results = [evaluation.result(shot_count, progress) for shot_count in shots]
    tables = compute_dvs_gesture_tables(evaluation, progress) if paper_tables else {}
    if report_path:
        from kineme.report.recognition import write_evaluation_report

        ablation = run_ablation(evaluation, shots, progress)
        raise_if_cancelled(stop_event)
        write_evaluation_report(report_path, evaluation, results, ablation)
    return EvaluationResult(evaluation, results, tables)


def _validate_prediction_outputs(
    table_path: Path | None,
    explanation_path: Path | None,
    input_files: Sequence[Path],
    examples: Sequence[Example],
    force: bool,
) -> None:
    for path in (table_path, explanation_path):
        if path:
            validate_output_path(path, input_files, force=force)
    if table_path and explanation_path and table_path.resolve() == explanation_path.resolve():
        raise InputError(
            "is the path of both the table and the explanation page",
            "Give each its own file.",
            table_path,
        )
    if explanation_path and len(examples) > MAX_EXPLAINED_CLIPS:
        raise InputError(
            f"an explanation page takes at most {MAX_EXPLAINED_CLIPS} clips, "
            f"but there are {len(examples)}",
            "Give fewer clips.",
        )


def _build_record(clip: Clip, prediction: Prediction) -> dict[str, Any]:
    record: dict[str, Any] = {"path": str(clip.path)}
    if clip.has_interval:
        record["start_s"] = clip.start_s
        record["end_s"] = clip.end_s if clip.end_s < math.inf else None
    return record | vars(prediction)  # The fields of `Prediction` are the documented keys.


def _format_cell(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, list):
        return "; ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 3)
    return value
