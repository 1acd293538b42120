"""The options that commands on clips share, and the printed summary of a data set."""

import enum
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kineme.cli.console import format_table, print_stderr
from kineme.errors import InputError

if TYPE_CHECKING:
    from kineme.io.dataset import Dataset

_MAX_PRINTED_NAMES = 12

Data = Annotated[
    Path, typer.Argument(help="A directory of label/clip or label/grade/clip, or a manifest.")
]
RecipeName = Annotated[str | None, typer.Option("--recipe", help="default, motion, pose or paper.")]
Locate = Annotated[
    str | None, typer.Option(help="How to locate the subject: motion, person, frame or X,Y,W,H.")
]
SubjectFrom = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Take each subject from the clip's path.")
]
Sensor = Annotated[
    str | None, typer.Option(metavar="WxH", help="Sensor size of event files that state none.")
]
Classes = Annotated[
    int | None, typer.Option(metavar="10|11", help="Classes of DVS128 Gesture. [default: 11]")
]
TestData = Annotated[Path | None, typer.Option(help="Test on this data set instead.")]
Folds = Annotated[int | None, typer.Option(min=1, help="Use only this many of the folds.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Continue without unusable clips.")]


class Side(enum.StrEnum):
    """The values of `--side`."""

    LEFT = "left"
    RIGHT = "right"


def parse_shot_counts(text: str) -> list[int | None]:
    """Parse `text`, the value of `--shots`, to ascending counts with None last for "all".

    Examples
    --------
    >>> parse_shot_counts("All, 5,1")
    [1, 5, None]
    """
    tokens = {token.strip().casefold() for token in text.split(",")}
    count_tokens = tokens - {"all"}
    if not all(token.isdecimal() and int(token) > 0 for token in count_tokens):
        raise InputError(f"--shots {text!r} is not a list of shots", "Write it as 1,5,all.")
    counts: list[int | None] = [*sorted(map(int, count_tokens))]
    if "all" in tokens:
        counts.append(None)
    return counts


def parse_sensor_size(text: str | None) -> tuple[int, int] | None:
    """Parse `text`, the value of `--sensor`, to (width, height) in pixels. None stays None."""
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", text.strip())
    if match is None:
        raise InputError(f"--sensor {text!r} is not a sensor size", "Write it as 346x260.")
    return int(match[1]), int(match[2])


def read_and_print_dataset(
    path: Path, subject_from: str | None, classes: int | None = None
) -> "Dataset":
    """Read a data set, and print its classes, subjects and notes on standard error.

    This precedes the job, so that the user can interrupt it if the layout was misread.

    Parameters
    ----------
    path, subject_from, classes
        As in `read_dataset`.
    """
    from kineme.io.dataset import read_dataset

    dataset = read_dataset(path, subject_from, classes=classes)
    examples = dataset.examples
    counts = Counter((example.label, example.grade) for example in examples)
    labels = sorted({label for label, _ in counts}, key=str)
    grades = sorted({grade for _, grade in counts}, key=str)
    subjects = sorted({str(example.subject) for example in examples if example.subject is not None})
    print_stderr(f"{path}: {len(examples)} clips of {len(counts)} classes, from {dataset.layout}.")
    header = ["label", *("clips" if grade is None else f"grade {grade}" for grade in grades)]
    rows = [[label, *(counts[label, grade] for grade in grades)] for label in labels]
    print_stderr(format_table(header, rows))
    if subjects:
        print_stderr(f"Subjects ({len(subjects)}): {_format_names(subjects)}.")
    else:
        print_stderr("Subjects: not known. Name them in a manifest, or with --subject-from.")
    if grades != [None] and dataset.manifest is None:
        print_stderr(
            "The second level of directories was read as grades. If those are subjects, "
            'pass --subject-from "/([^/]+)/".'
        )
    print_ignored_files(dataset)
    for note in dataset.notes:
        print_stderr(note)
    return dataset


def print_ignored_files(dataset: "Dataset") -> None:
    """Print the files of `dataset` that are not clips on standard error, if there are any."""
    if names := list(dataset.ignored):
        print_stderr(f"Not clips, and ignored ({len(names)}): {_format_names(names)}.")


def _format_names(names: list[str]) -> str:
    if len(names) > _MAX_PRINTED_NAMES:
        names = [*names[:_MAX_PRINTED_NAMES], "..."]
    return ", ".join(names)
