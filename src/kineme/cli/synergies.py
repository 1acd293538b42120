"""The `kineme synergies` command group, and its commands `fit`, `zero-shot` and `predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kineme.cli.console import (
    format_table,
    print_json,
    print_notes,
    print_stderr,
    print_stdout,
    show_progress,
)
from kineme.cli.emg import MultiReferenceCommand, cohort, prepare
from kineme.cli.options import AsJson, Force, Jobs, Seed
from kineme.cli.synergy_options import (
    AxesOption,
    ClipNegativeOption,
    CoordinateOption,
    DurationOption,
    EnvelopesArgument,
    ExcludeOption,
    IncludeOption,
    MaxRankOption,
    ModelOption,
    MuscleVafOption,
    OptionalTargetsOption,
    OutputDirectoryOption,
    R2Option,
    RankOption,
    SamplesOption,
    StartsOption,
    SubjectOption,
    VafGainOption,
    VafOption,
    parse_models,
    parse_rank,
)
from kineme.runtime.parallel import spread

if TYPE_CHECKING:
    from kineme.synergies import SynergyFit, ZeroShot

app = typer.Typer(help="Decompose EMG into muscle synergies.", no_args_is_help=True)
app.command("prepare")(prepare)


@app.command("fit")
def run_fit_command(
    context: typer.Context,
    envelopes: EnvelopesArgument,
    model: ModelOption = "cp",
    rank: RankOption = "elbow",
    max_rank: MaxRankOption = None,
    vaf: VafOption = 0.9,
    muscle_vaf: MuscleVafOption = 0.75,
    vaf_gain: VafGainOption = 0.05,
    r2: R2Option = 0.9,
    targets: OptionalTargetsOption = None,
    output: OutputDirectoryOption = None,
    bootstrap: Annotated[
        int, typer.Option(metavar="N", help="Add 95% intervals on the modules, from N resamples.")
    ] = 0,
    decode: Annotated[
        bool, typer.Option("--decode", help="Classify the conditions from the coefficients.")
    ] = False,
    window: Annotated[
        float | None,
        typer.Option(help="Cut a recording into windows of this duration, in its unit of time."),
    ] = None,
    normalise: Annotated[
        str | None, typer.Option(help="peak divides each channel by its peak; none does not.")
    ] = None,
    non_negative: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Keep this channel's mixed-matrix weights non-negative. May be repeated.",
        ),
    ] = None,
    subject: SubjectOption = None,
    samples: SamplesOption = None,
    exclude: ExcludeOption = None,
    include: IncludeOption = None,
    axes: AxesOption = None,
    coordinate: CoordinateOption = None,
    clip_negative: ClipNegativeOption = False,
    duration: DurationOption = 0.5,
    starts: StartsOption = 10,
    seed: Seed = 0,
    jobs: Jobs = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Fit the modules. With --targets, also test how well they predict held-out targets."""
    context.with_resource(spread(jobs))
    from kineme.workflows.synergies import fit_synergies

    with show_progress() as progress:
        result = fit_synergies(
            envelopes,
            targets,
            output,
            bootstrap=bootstrap,
            decode=decode,
            window=window,
            normalise=normalise,
            non_negative=non_negative or (),
            models=parse_models(model),
            max_rank=max_rank,
            vaf=vaf,
            muscle_vaf=muscle_vaf,
            vaf_gain=vaf_gain,
            r2=r2,
            starts=starts,
            rank=parse_rank(rank),
            subject=subject,
            samples=samples,
            exclude=exclude or (),
            include=include or (),
            axes=axes,
            coordinates=coordinate or (),
            clip_negative=clip_negative,
            duration=duration,
            seed=seed,
            force=force,
            progress=progress,
        )
    print_stderr("\n".join(result.inputs))
    print_notes(result.study.notes)
    _print_report_path(result.report_path)
    if as_json:
        print_json([fit.summary() for fit in result.study.fits])
        return
    print_stdout(_format_fits(result.study.fits))
    if rule_table := _format_rank_choices(result.study.fits):
        print_stdout("\n" + rule_table)
    if result.study.zero_shot:
        print_stdout("\n" + _format_scores(result.study.zero_shot))


@app.command("zero-shot")
def run_zero_shot_command(
    context: typer.Context,
    envelopes: EnvelopesArgument,
    targets: OptionalTargetsOption = None,
    model: ModelOption = "all",
    rank: RankOption = "elbow",
    max_rank: MaxRankOption = None,
    vaf: VafOption = 0.9,
    muscle_vaf: MuscleVafOption = 0.75,
    vaf_gain: VafGainOption = 0.05,
    r2: R2Option = 0.9,
    output: OutputDirectoryOption = None,
    subject: SubjectOption = None,
    samples: SamplesOption = None,
    exclude: ExcludeOption = None,
    include: IncludeOption = None,
    axes: AxesOption = None,
    coordinate: CoordinateOption = None,
    clip_negative: ClipNegativeOption = False,
    duration: DurationOption = 0.5,
    starts: StartsOption = 10,
    seed: Seed = 0,
    jobs: Jobs = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Hold out each target in turn, and score every method's prediction of it."""
    context.with_resource(spread(jobs))
    from kineme.workflows.synergies import evaluate_zero_shot

    with show_progress() as progress:
        result = evaluate_zero_shot(
            envelopes,
            targets,
            output,
            models=parse_models(model),
            max_rank=max_rank,
            vaf=vaf,
            muscle_vaf=muscle_vaf,
            vaf_gain=vaf_gain,
            r2=r2,
            starts=starts,
            rank=parse_rank(rank),
            subject=subject,
            samples=samples,
            exclude=exclude or (),
            include=include or (),
            axes=axes,
            coordinates=coordinate or (),
            clip_negative=clip_negative,
            duration=duration,
            seed=seed,
            force=force,
            progress=progress,
        )
    print_stderr("\n".join(result.inputs))
    print_notes(result.notes)
    _print_report_path(result.report_path)
    if as_json:
        print_json([score.summary() for score in result.scores])
    else:
        print_stdout(_format_scores(result.scores))


@app.command("predict")
def run_predict_command(
    context: typer.Context,
    envelopes: EnvelopesArgument,
    at: Annotated[list[str], typer.Option(metavar="X,Y", help="A new target. May be repeated.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write.")],
    targets: OptionalTargetsOption = None,
    figure: Annotated[
        Path | None, typer.Option(help="SVG, PNG or PDF. By default an SVG beside the table.")
    ] = None,
    method: Annotated[str, typer.Option(help="Any method that zero-shot lists.")] = "default",
    rank: RankOption = "elbow",
    subject: SubjectOption = None,
    samples: SamplesOption = None,
    exclude: ExcludeOption = None,
    include: IncludeOption = None,
    axes: AxesOption = None,
    coordinate: CoordinateOption = None,
    clip_negative: ClipNegativeOption = False,
    duration: DurationOption = 0.5,
    seed: Seed = 0,
    jobs: Jobs = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Generate the envelopes of a movement that was never recorded."""
    context.with_resource(spread(jobs))
    from kineme.workflows.synergies import predict_envelopes

    with show_progress() as progress:
        result = predict_envelopes(
            envelopes,
            targets,
            [point.split(",") for point in at],
            output,
            figure_path=figure,
            method=method,
            rank=parse_rank(rank),
            subject=subject,
            samples=samples,
            exclude=exclude or (),
            include=include or (),
            axes=axes,
            coordinates=coordinate or (),
            clip_negative=clip_negative,
            duration=duration,
            seed=seed,
            force=force,
            progress=progress,
        )
    print_stderr("\n".join(result.inputs))
    print_notes(result.prediction.notes)
    if as_json:
        print_json(result.prediction.summary())
    else:
        print_stdout(f"R² on recorded targets left out: {result.prediction.held_out_r2:.3f}")
    print_stderr(f"Wrote {result.output_path} and {result.figure_path}")


# Registered last, because the help lists commands in order of registration.
app.command("cohort", cls=MultiReferenceCommand)(cohort)


def _print_report_path(report_path: Path | None) -> None:
    """Print where the report was written, if it was."""
    if report_path is not None:
        print_stderr(f"Wrote {report_path}, with tables, figures and saved fits beside it")


def _format_fits(fits: Sequence["SynergyFit"]) -> str:
    """Format one table row per model."""
    from kineme.synergies.model_protocol import format_rank

    rows = [
        (
            fit.model,
            format_rank(fit.rank),
            f"{fit.r2:.4f}",
            f"{fit.vaf:.4f}",
            fit.parameters,
            "-" if fit.agreement is None else f"{fit.agreement:.2f}",
            *(
                [f"{fit.decoding.accuracy:.3f}", f"{fit.decoding.chance:.3f}"]
                if fit.decoding
                else []
            ),
        )
        for fit in fits
    ]
    header = ("model", "rank", "r2", "vaf", "parameters", "agreement", "decoding", "chance")
    return format_table(header[: len(rows[0])], rows)


def _format_rank_choices(fits: Sequence["SynergyFit"]) -> str:
    """Format the rank that each rule selects, or nothing if only one rank was fitted."""
    from kineme.synergies.model_protocol import format_rank

    choices_by_model = {fit.model: fit.curve.choices for fit in fits if fit.curve is not None}
    rows = [
        (model, *("-" if rank is None else format_rank(rank) for rank in choices.values()))
        for model, choices in choices_by_model.items()
    ]
    return format_table(("rank by rule", *choices_by_model[rows[0][0]]), rows) if rows else ""


def _format_scores(scores: Sequence["ZeroShot"]) -> str:
    """Format one table row per prediction method."""
    rows = [(score.method, f"{score.r2:.3f}") for score in scores]
    return format_table(("method", "zero-shot r2"), rows)
