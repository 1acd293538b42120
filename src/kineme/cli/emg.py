"""`kineme synergies prepare` and `kineme synergies cohort`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from kineme.cli.console import (
    format_table,
    print_json,
    print_notes,
    print_stderr,
    print_stdout,
    show_progress,
)
from kineme.cli.options import AsJson, Force, Jobs, Scheduler, Seed
from kineme.cli.synergy_options import (
    AxesOption,
    ClipNegativeOption,
    CoordinateOption,
    ExcludeOption,
    IncludeOption,
    MaxRankOption,
    MuscleVafOption,
    OptionalTargetsOption,
    R2Option,
    RankOption,
    SamplesOption,
    StartsOption,
    VafGainOption,
    VafOption,
    parse_models,
    parse_rank,
)
from kineme.runtime.parallel import spread

if TYPE_CHECKING:
    from kineme.synergies.preparing.recording import ProcessedRecording

_MAX_PRINTED_ISSUES = 8
"""Per recording. The quality page lists all of them."""


def _make_option(help_text: str, metavar: str, *names: str) -> Any:
    """Declare an option. Without `names`, it is named after its parameter."""
    return typer.Option(*names, help=help_text, metavar=metavar)


def prepare(
    context: typer.Context,
    recordings: Annotated[list[Path], typer.Argument(help="Raw EMG files, or a study's manifest.")],
    output: Annotated[
        Path, _make_option("The table of envelopes to write.", "FILE", "--output", "-o")
    ],
    preset: Annotated[
        str,
        _make_option(
            "gait keeps single cycles; reach averages trials; continuous needs no events.", "NAME"
        ),
    ] = "gait",
    events: Annotated[
        Path | None, _make_option("A table of events, if the files hold none.", "FILE")
    ] = None,
    event: Annotated[
        list[str] | None,
        _make_option("The start event. Repeat it to name the end of stance or movement.", "NAME"),
    ] = None,
    trigger: Annotated[
        str | None, _make_option("Segment at the pulses of this channel.", "CHANNEL")
    ] = None,
    onsets_from: Annotated[
        str | None, _make_option("Segment at this muscle's bursts; '*' sums all.", "MUSCLE")
    ] = None,
    cycles_from: Annotated[
        str | None, _make_option("Cut cycles at the minima of this joint angle.", "CHANNEL")
    ] = None,
    window: Annotated[
        float | None, _make_option("Cut a continuous recording into windows.", "SECONDS")
    ] = None,
    epoch_mean: Annotated[
        bool, typer.Option("--epoch-mean", help="Keep one mean value per trial, cycle or window.")
    ] = False,
    axes: AxesOption = None,
    side: Annotated[
        str | None, _make_option("Whose events and muscles to use.", "left|right")
    ] = None,
    subject: Annotated[
        str | None, _make_option("The files are all this person's conditions.", "NAME")
    ] = None,
    channel: Annotated[
        list[str] | None,
        _make_option(
            "A name or a pattern such as 'EMG*'. May be repeated.",
            "NAME",
            "--channel",
            "--channels",
        ),
    ] = None,
    muscles: Annotated[
        Path | None, _make_option("A table of `sensor` and `muscle`.", "FILE")
    ] = None,
    rate: Annotated[
        float | None, _make_option("The sampling rate, if a file has none.", "HZ")
    ] = None,
    delay: Annotated[
        float | None, _make_option("The latency of a wireless EMG system.", "SECONDS")
    ] = None,
    high_pass: Annotated[
        float | None, _make_option("50 for gait, 20 for reach; 0 for none.", "HZ")
    ] = None,
    low_pass: Annotated[
        float | None, _make_option("The smoothing: 20 for gait, 10 for reach.", "HZ")
    ] = None,
    order: Annotated[
        int | None, _make_option("Of both Butterworth filters; 4 by default.", "N")
    ] = None,
    notch: Annotated[float | None, _make_option("Remove mains hum at 50 or 60 Hz.", "HZ")] = None,
    samples: Annotated[
        int | None, _make_option("200 per cycle, 100 per reach or second.", "N")
    ] = None,
    before: Annotated[
        float | None, _make_option("Keep this much before a reach.", "SECONDS")
    ] = None,
    duration: Annotated[
        float | None, _make_option("End each reach this long after onset.", "SECONDS")
    ] = None,
    subtract_tonic: Annotated[
        bool,
        typer.Option("--subtract-tonic", help="Remove the ramp between the levels around a reach."),
    ] = False,
    normalise: Annotated[
        str | None,
        _make_option(
            "range (gait), peak (reach), variance, reference or none.",
            "HOW",
            "--normalise",
            "--normalize",
        ),
    ] = None,
    mvc: Annotated[
        list[Path] | None, _make_option("A reference contraction. May be repeated.", "FILE")
    ] = None,
    average: Annotated[bool | None, typer.Option(help="Average the trials of a condition.")] = None,
    keep_outliers: Annotated[
        bool,
        typer.Option("--keep-outliers", help="Only flag artefacts, and keep cycles of any length."),
    ] = False,
    jobs: Jobs = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Turn raw EMG into envelopes, with a quality page and a methods paragraph."""
    context.with_resource(spread(jobs))
    from kineme.workflows.emg import prepare_recordings

    with show_progress() as progress:
        result = prepare_recordings(
            recordings,
            output,
            preset.lower(),
            events=events,
            muscles=muscles,
            references=mvc or (),
            subject=subject,
            side=side,
            force=force,
            progress=progress,
            event_names=tuple(event or ()),
            trigger=trigger,
            onsets_from=onsets_from,
            cycles_from=cycles_from,
            window_s=window,
            epoch_mean=epoch_mean,
            axes=axes,
            channels=tuple(channel or ()),
            rate_hz=rate,
            delay_s=delay,
            high_pass_hz=high_pass,
            low_pass_hz=low_pass,
            order=order,
            notch_hz=notch,
            samples=samples,
            before_s=before,
            duration_s=duration,
            subtract_tonic=subtract_tonic,
            normalise=normalise,
            average=average,
            keep_outliers=keep_outliers,
        )
    for line in result.prepared.describe_inputs():
        print_stderr(line)
    print_notes(result.notes)
    _print_recording_notes(result.prepared.takes)
    if as_json:
        print_json(result.build_summary())
    else:
        print_stdout(result.prepared.methods)
    print_stderr(f"Wrote {result.paths.table}. Check it in {result.paths.page}")


def _print_recording_notes(recordings: Sequence["ProcessedRecording"]) -> None:
    """Print each note and the first quality issues once, with the recordings that have them."""
    from kineme.synergies.envelopes import format_names

    names_by_line: dict[str, list[str]] = {}
    for recording in recordings:
        issues = sorted(recording.findings, key=lambda issue: not issue.dropped)
        lines = [*recording.notes, *map(str, issues[:_MAX_PRINTED_ISSUES])]
        if (omitted_count := len(issues) - _MAX_PRINTED_ISSUES) > 0:
            lines.append(f"{omitted_count} more findings are on the quality page.")
        for line in lines:
            names_by_line.setdefault(line, []).append(recording.entry.name)
    print_notes(f"{format_names(names)}: {line}" for line, names in names_by_line.items())


class MultiReferenceCommand(TyperCommand):
    """A command whose `--reference` takes every value up to the next option.

    Otherwise, all but the first file of `--reference controls/*.csv` would be patients.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat `--reference` before each of its values in `args`, then parse as usual."""
        expanded_args: list[str] = []
        last_option = ""
        for argument in args:
            if argument.startswith("-"):
                last_option = argument.partition("=")[0]
            elif last_option == "--reference" and expanded_args[-1] != last_option:
                expanded_args.append(last_option)
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def cohort(
    context: typer.Context,
    envelopes: Annotated[
        list[Path], typer.Argument(help="Tables of envelopes, or directories of them.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For tables, figures and a page.")
    ],
    reference: Annotated[
        list[Path] | None,
        typer.Option(metavar="ENVELOPES...", help="Controls to compare these people with."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="spatial, cp, temporal, space-by-time, or all (default with --targets)."),
    ] = None,
    targets: OptionalTargetsOption = None,
    coordinate: CoordinateOption = None,
    rank: RankOption = "elbow",
    max_rank: MaxRankOption = None,
    vaf: VafOption = 0.9,
    muscle_vaf: MuscleVafOption = 0.75,
    vaf_gain: VafGainOption = 0.05,
    r2: R2Option = 0.9,
    clusters: Annotated[int | None, typer.Option(help="By default, the median rank.")] = None,
    cyclic: Annotated[
        bool | None, typer.Option(help="Whether time is a circle, as in gait. Inferred by default.")
    ] = None,
    distinct_groups: Annotated[
        bool,
        typer.Option(
            "--distinct-groups", help="A patient and a control of one name are two people."
        ),
    ] = False,
    samples: SamplesOption = None,
    exclude: ExcludeOption = None,
    include: IncludeOption = None,
    axes: AxesOption = None,
    clip_negative: ClipNegativeOption = False,
    starts: StartsOption = 10,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Fit many people, cluster their modules, and compare patients with controls."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.workflows.emg import analyze_cohort

    with show_progress() as progress:
        result = analyze_cohort(
            envelopes,
            output,
            reference or (),
            models=parse_models(model) if model else None,
            targets=targets,
            rank=parse_rank(rank),
            clusters=clusters,
            cyclic=cyclic,
            samples=samples,
            exclude=exclude or (),
            include=include or (),
            axes=axes,
            coordinates=coordinate or (),
            distinct_groups=distinct_groups,
            seed=seed,
            force=force,
            progress=progress,
            max_rank=max_rank,
            vaf=vaf,
            muscle_vaf=muscle_vaf,
            vaf_gain=vaf_gain,
            r2=r2,
            clip_negative=clip_negative,
            starts=starts,
        )
    for line in result.cohort.describe_inputs():
        print_stderr(line)
    print_notes(result.cohort.notes)
    summary = result.build_summary()
    if as_json:
        print_json(summary)
    else:
        tests = [
            {
                "contrast": test.contrast,
                "measure": test.measure,
                "cluster": test.cluster,
                "difference": f"{test.effect.difference:.3g}",
                "95% interval": f"{test.effect.low:.3g} to {test.effect.high:.3g}",
                "g": None if math.isnan(test.effect.size) else test.effect.size,
                "p_corrected": f"{test.p_corrected:.4f}",
            }
            for test in result.cohort.tests
        ]
        tables = [summary["clusters"], summary["reference"], tests]
        print_stdout("\n\n".join(_format_rows(rows) for rows in tables if rows))
    print_stderr(f"Wrote {result.page_path}, with tables and figures beside it")


def _format_rows(rows: Sequence[Mapping[str, object]]) -> str:
    """Format the rows of a cohort table, without the bounds of confidence intervals."""
    columns = [column for column in rows[0] if not column.endswith(("_low", "_high"))]
    return format_table(
        columns, [[_format_cell(row[column]) for column in columns] for row in rows]
    )


def _format_cell(value: object) -> str:
    """Format a float with two decimals, and a missing value as a dash."""
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else str(value)
