"""The commands `kineme modules list`, `pretrain`, `analyze` and `baseline`."""

from pathlib import Path
from typing import Annotated

import typer

from kineme.cli import clip_options
from kineme.cli.console import format_table, print_json, print_stderr, print_stdout, show_progress
from kineme.cli.options import AsJson, Force, Seed
from kineme.errors import attach_error_source

app = typer.Typer(help="List, train and analyse the recurrent modules.", no_args_is_help=True)

_PAPER_DEFAULT_HELP = "[default: the paper's]"


@app.command("list")
def list_modules(as_json: AsJson = False) -> None:
    """Show the bundled modules. --json adds the training settings of each."""
    from kineme.workflows.modules import load_bundled_modules

    modules = load_bundled_modules()
    if as_json:
        print_json(
            [
                {"name": name, "parameters": module.parameter_count, **module.settings}
                for name, module in modules.items()
            ]
        )
        return
    rows = [
        (
            name,
            len(module.recurrent_weights),
            f"{module.parameter_count:,}",
            ", ".join(module.readouts),
        )
        for name, module in modules.items()
    ]
    print_stdout(format_table(["module", "units", "parameters", "readouts"], rows))


@app.command("pretrain")
def run_pretrain_command(
    name: Annotated[
        str, typer.Argument(help="A module from `kineme modules list`, or position-direction.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: NAME.safetensors]")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="[default: as bundled]")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train a module on synthetic motion. After an interruption, the same command resumes."""
    from kineme.workflows.modules import plan_pretraining, pretrain_module

    plan = plan_pretraining(name, output, steps=steps, force=force)
    action = "Resuming from" if plan.checkpoint_path.exists() else "Saving progress in"
    print_stderr(f"{action} {plan.checkpoint_path}.")
    with show_progress() as progress:
        result = pretrain_module(plan, device=device, seed=seed, progress=progress)
    print_stderr(f"Wrote {plan.output_path} after {result.duration_s:.0f} s.")
    if as_json:
        print_json(result.scores)
    else:
        rows = [(measure, f"{score:.3f}") for measure, score in result.scores.items()]
        print_stdout(format_table(["on new stimuli", ""], rows))


@app.command("analyze")
def run_analyze_command(
    name: Annotated[str, typer.Argument(help="A bundled module, or the path of a module file.")],
    data: Annotated[Path | None, typer.Option(help="Real clips to test transfer on.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained page.")] = None,
    stimuli: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Your module's stimuli. The file is run."),
    ] = None,
    cnn: Annotated[bool, typer.Option("--cnn", help="Train 3D CNNs to compare with.")] = False,
    clips: Annotated[
        int, typer.Option(min=20, max=5000, help="Number of synthetic clips to probe with.")
    ] = 500,
    folds: clip_options.Folds = None,
    locate: clip_options.Locate = None,
    subject_from: clip_options.SubjectFrom = None,
    sensor: clip_options.Sensor = None,
    classes: clip_options.Classes = None,
    skip_bad: clip_options.SkipBad = False,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Measure a module's manifold, stability, generalisation and transfer."""
    from kineme.dynamics.summary import summary
    from kineme.report.dynamics_tables import build_analysis_tables
    from kineme.workflows.modules import analyze_module, load_analysis_target

    target = load_analysis_target(name, stimuli)
    sensor_size = clip_options.parse_sensor_size(sensor)
    dataset = None
    if data:
        target.validate_clip_support()
        dataset = clip_options.read_and_print_dataset(data, subject_from, classes)
    with show_progress() as progress, attach_error_source(data or name):
        analysis = analyze_module(
            target,
            dataset,
            report=report,
            cnn=cnn,
            clips=clips,
            folds=folds,
            locate=locate,
            sensor=sensor_size,
            skip_bad=skip_bad,
            seed=seed,
            force=force,
            progress=progress,
        )
    for note in analysis.notes:
        print_stderr(note)
    if report:
        print_stderr(f"Wrote {report}.")
    if as_json:
        print_json(summary(analysis))
    else:
        tables = build_analysis_tables(summary(analysis)).values()
        print_stdout("\n\n".join(format_table(header, rows) for header, *rows in tables))


@app.command("baseline")
def run_baseline_command(
    name: Annotated[str, typer.Argument(help="rnn, resnet10, resnet50 or vivit.")],
    data: clip_options.Data,
    test: clip_options.TestData = None,
    shots: Annotated[str, typer.Option(help="Training clips per class, as 5,all.")] = "all",
    folds: clip_options.Folds = None,
    draws: Annotated[int, typer.Option(min=1, help="Minimum number of few-shot draws.")] = 1,
    width: Annotated[int | None, typer.Option(min=2, help=_PAPER_DEFAULT_HELP)] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help=_PAPER_DEFAULT_HELP)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=1e-9, help=_PAPER_DEFAULT_HELP)] = None,
    frames: Annotated[int, typer.Option(min=2, help="Time bins per clip.")] = 32,
    locate: clip_options.Locate = None,
    subject_from: clip_options.SubjectFrom = None,
    sensor: clip_options.Sensor = None,
    classes: clip_options.Classes = None,
    skip_bad: clip_options.SkipBad = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Train a deep network end to end, on the splits of `kineme evaluate`. It is slow."""
    from kineme.workflows.baselines import configure_baseline, run_baseline

    baseline = configure_baseline(
        name, width=width, frames=frames, epochs=epochs, learning_rate=learning_rate
    )
    shot_counts = clip_options.parse_shot_counts(shots)
    sensor_size = clip_options.parse_sensor_size(sensor)
    with show_progress() as progress, attach_error_source(data):
        evaluation = run_baseline(
            baseline,
            clip_options.read_and_print_dataset(data, subject_from, classes),
            clip_options.read_and_print_dataset(test, subject_from, classes) if test else None,
            shots=shot_counts,
            folds=folds,
            draws=draws,
            locate=locate,
            sensor=sensor_size,
            skip_bad=skip_bad,
            seed=seed,
            progress=progress,
        )
    for note in evaluation.notes:
        print_stderr(note)
    if as_json:
        settings = {
            "name": baseline.name,
            "width": baseline.width,
            "frames": baseline.frames,
            "epochs": baseline.epochs,
            "batch": baseline.batch,
            "learning_rate": baseline.learning_rate,
            "weight_decay": baseline.weight_decay,
        }
        results = [
            {
                "shots": result.shots or "all",
                "accuracy": result.accuracy,
                "sd": result.sd,
                "splits": result.split_count,
                "taught_accuracy": result.training_accuracy,
            }
            for result in evaluation.results
        ]
        print_json(
            {"split": evaluation.split_description, "settings": settings, "results": results}
        )
        return
    header = ["clips per class", "accuracy", "sd", "splits", "training accuracy"]
    rows = [
        (
            result.shots or "all",
            f"{result.accuracy:.1%}",
            f"{result.sd:.1%}",
            result.split_count,
            f"{result.training_accuracy:.1%}",
        )
        for result in evaluation.results
    ]
    print_stdout(f"Split: {evaluation.split_description}.")
    print_stdout(format_table(header, rows))
