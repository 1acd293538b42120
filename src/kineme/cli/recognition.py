"""The commands `train`, `predict` and `evaluate`.

Each enters `spread` before it imports its job, so that NumPy starts with the thread limit set.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kineme.cli import clip_options
from kineme.cli.console import format_table, print_json, print_stderr, print_stdout, show_progress
from kineme.cli.options import AsJson, Force, Jobs, Scheduler, Seed
from kineme.errors import InputError, attach_error_source
from kineme.runtime.parallel import spread

if TYPE_CHECKING:
    from kineme.recognition.ablation import AccuracyTable
    from kineme.recognition.evaluation import Result

_PAPER_CLASS_COUNT = 10
"""The paper omits the eleventh class of DVS128 Gesture."""


def train(
    context: typer.Context,
    data: clip_options.Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    recipe: clip_options.RecipeName = None,
    locate: clip_options.Locate = None,
    add_to: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Add the clips to those of this model.")
    ] = None,
    subject_from: clip_options.SubjectFrom = None,
    sensor: clip_options.Sensor = None,
    classes: clip_options.Classes = None,
    skip_bad: clip_options.SkipBad = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Train a model on a few clips of each movement."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.recognition.recipes import resolve_recipe
    from kineme.workflows.recognition import run_training

    sensor_size = clip_options.parse_sensor_size(sensor)
    resolved_recipe = resolve_recipe(recipe) if recipe else None
    dataset = clip_options.read_and_print_dataset(data, subject_from, classes)
    with show_progress() as progress, attach_error_source(data):
        result = run_training(
            dataset,
            output,
            recipe=resolved_recipe,
            locate=locate,
            add_to=add_to,
            sensor=sensor_size,
            skip_bad=skip_bad,
            seed=seed,
            force=force,
            progress=progress,
        )
    for note in (result.recipe_description, *result.notes):
        print_stderr(note)
    records = result.model.training_set.records
    subject_count = len({record.subject_code for record in records} - {None})
    counts = [_format_count(len(result.model.classes), "class", "classes")]
    counts.append(_format_count(len(records), "clip", "clips"))
    subjects = f" of {_format_count(subject_count, 'subject', 'subjects')}" if subject_count else ""
    print_stderr(f"Wrote {output}: {' from '.join(counts)}{subjects}.")


def predict(
    context: typer.Context,
    model_path: Annotated[Path, typer.Argument(metavar="MODEL")],
    inputs: Annotated[
        list[Path], typer.Argument(help="Clips, directories of clips, or manifests.")
    ],
    label: Annotated[
        str | None, typer.Option(metavar="EXERCISE", help="Grade within this exercise.")
    ] = None,
    side: Annotated[
        clip_options.Side | None,
        typer.Option(case_sensitive=False, help="Left-sided clips are mirrored."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a CSV table.")
    ] = None,
    explain: Annotated[
        Path | None, typer.Option(help="Write a page that explains each prediction.")
    ] = None,
    sensor: clip_options.Sensor = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Label new clips. Unusable ones are listed at the end, and the exit status is then 2."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.workflows.recognition import run_prediction

    with show_progress() as progress:
        result = run_prediction(
            model_path,
            inputs,
            label=label,
            side=side,
            sensor=clip_options.parse_sensor_size(sensor),
            table_path=output,
            explanation_path=explain,
            force=force,
            progress=progress,
        )
    for dataset in result.datasets:
        clip_options.print_ignored_files(dataset)
        for note in dataset.notes:
            print_stderr(note)
    if as_json:
        for record in result.to_records():
            print_json(record)
    elif result.predictions:
        print_stdout(format_table(*result.to_table(include_grade=result.is_graded)))
    for error in result.errors:
        print_stderr(f"error: {error}")
    if result.errors:
        raise typer.Exit(2)


def evaluate(
    context: typer.Context,
    data: clip_options.Data,
    test: clip_options.TestData = None,
    shots: Annotated[
        str | None,
        typer.Option(
            help="Training clips per class, as 1,5,all. [default: all; 1,2,5,all with --report]"
        ),
    ] = None,
    recipe: clip_options.RecipeName = None,
    locate: clip_options.Locate = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained page.")] = None,
    subject_from: clip_options.SubjectFrom = None,
    sensor: clip_options.Sensor = None,
    classes: clip_options.Classes = None,
    paper_tables: Annotated[
        bool, typer.Option("--paper-tables", help="The paper's tables 1 and 5, on DVS128 Gesture.")
    ] = False,
    draws: Annotated[
        int, typer.Option(min=1, max=10_000, help="Random training sets per number of shots.")
    ] = 24,
    skip_bad: clip_options.SkipBad = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on held-out subjects."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.recognition.recipes import resolve_recipe
    from kineme.recognition.selection import describe_recipe
    from kineme.workflows.recognition import run_evaluation

    if paper_tables:
        if recipe not in (None, "paper") or classes not in (None, _PAPER_CLASS_COUNT):
            raise InputError(
                f"--paper-tables uses the recipe paper and {_PAPER_CLASS_COUNT} classes",
                "Omit --recipe and --classes.",
            )
        recipe, classes = "paper", _PAPER_CLASS_COUNT
    shot_counts = clip_options.parse_shot_counts(shots or ("1,2,5,all" if report else "all"))
    sensor_size = clip_options.parse_sensor_size(sensor)
    resolved_recipe = resolve_recipe(recipe or "default")
    dataset = clip_options.read_and_print_dataset(data, subject_from, classes)
    test_dataset = None
    if test:
        test_dataset = clip_options.read_and_print_dataset(test, subject_from, classes)
    with show_progress() as progress, attach_error_source(data):
        result = run_evaluation(
            dataset,
            test_dataset,
            shots=shot_counts,
            recipe=resolved_recipe,
            locate=locate,
            sensor=sensor_size,
            draws=draws,
            skip_bad=skip_bad,
            seed=seed,
            paper_tables=paper_tables,
            report_path=report,
            force=force,
            progress=progress,
        )
    evaluation = result.evaluation
    for note in (describe_recipe(evaluation.recipe, evaluation.recipe_reason), *evaluation.notes):
        print_stderr(note)
    if report:
        print_stderr(f"Wrote {report}.")
    if as_json:
        print_json(result.to_record())
        return
    print_stdout(f"Split: {result.evaluation.splits.description}.")
    print_stdout(_format_results(result.results))
    for name, table in result.paper_tables.items():
        print_stdout(f"\n{_format_paper_table(name, table)}")


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"


def _format_results(results: "list[Result]") -> str:
    header = ["clips per class", "accuracy", "sd", "splits"]
    if results[0].grades:
        header += ["exercise", "grade within it", "weighted kappa"]
    rows = []
    for result in results:
        row = [result.shots or "all", f"{result.accuracy:.1%}", f"{result.sd:.1%}", result.splits]
        if grades := result.grades:
            kappa = "-" if grades.weighted_kappa is None else f"{grades.weighted_kappa:.2f}"
            row += [f"{grades.exercise_accuracy:.1%}", f"{grades.grade_accuracy:.1%}", kappa]
        rows.append(row)
    return format_table(header, rows)


def _format_paper_table(name: str, table: "AccuracyTable") -> str:
    column_titles = list(next(iter(table.values())))
    rows = [
        [row_title, *(f"{accuracy:.3f}" for accuracy in row.values())]
        for row_title, row in table.items()
    ]
    return format_table([name.replace("_", " "), *column_titles], rows)
