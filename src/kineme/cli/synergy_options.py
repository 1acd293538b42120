"""Options that the synergy commands share."""

from pathlib import Path
from typing import Annotated

import typer

OptionalTargetsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table of `condition` and one column per coordinate."),
]
EnvelopesArgument = Annotated[
    Path,
    typer.Argument(
        help="A table with a column per muscle, or trials in a .mat, .npy or .npz file."
    ),
]
ModelOption = Annotated[
    str,
    typer.Option(
        help="cp, spatial, temporal, space-by-time, all (those four), mixed-matrix or time-varying."
    ),
]
RankOption = Annotated[
    str,
    typer.Option(
        help="A number, a pair (4,3) for space-by-time, or a rule: elbow, vaf, vaf-muscle, "
        "vaf-gain, r2, cv or decoding."
    ),
]
MaxRankOption = Annotated[
    int | None, typer.Option(min=1, help="The highest rank that a rule tries.")
]
VafOption = Annotated[float, typer.Option(help="The threshold of --rank vaf and vaf-muscle.")]
MuscleVafOption = Annotated[
    float, typer.Option(help="Each muscle's threshold of --rank vaf-muscle.")
]
VafGainOption = Annotated[float, typer.Option(help="The threshold of --rank vaf-gain.")]
R2Option = Annotated[float, typer.Option(help="The threshold of --rank r2.")]
DurationOption = Annotated[
    float, typer.Option(help="The duration of a time-varying module, as a fraction of the trial.")
]
ClipNegativeOption = Annotated[
    bool, typer.Option("--clip-negative", help="Set negative values of any size to zero.")
]
AxesOption = Annotated[
    str | None,
    typer.Option(metavar="ORDER", help="The axes of an array, such as time,muscle,trial."),
]
IncludeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Keep a column that was left out. May be repeated."),
]
CoordinateOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A column of --targets to use. May be repeated."),
]
StartsOption = Annotated[int, typer.Option(min=1, help="Random initializations per fit.")]
OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="DIR", help="Write tables, saved fits and a report here."
    ),
]
SubjectOption = Annotated[
    str | None, typer.Option(help="The subject to read, if the table has several.")
]
SamplesOption = Annotated[
    int | None, typer.Option(min=2, max=10_000, help="Resample every trial to this many samples.")
]
ExcludeOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Leave out this column. May be repeated.")
]


def parse_models(text: str) -> list[str]:
    """Convert the `text` of --model to model names. "all" means the four of the paper."""
    from kineme.synergies.models import PAPER_MODELS, get_model_by_name

    return list(PAPER_MODELS) if text.lower() == "all" else [get_model_by_name(text.lower()).name]


def parse_rank(text: str) -> int | tuple[int, int] | str:
    """Convert the `text` of --rank to a number, a pair, or the name of a rule."""
    try:
        numbers = [int(part) for part in text.split(",", 1)]
    except ValueError:
        return text.lower()
    return numbers[0] if len(numbers) == 1 else (numbers[0], numbers[1])
