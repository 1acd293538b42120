"""The EMG jobs: raw recordings to envelope files, and envelope files to a cohort report."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from kineme.io.envelopes import list_envelope_files, read_people
from kineme.io.files import validate_output_path
from kineme.io.targets import read_targets
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable, raise_if_cancelled
from kineme.report.synergies.cohort_tables import build_cohort_summary
from kineme.report.synergies.quality import (
    OutputPaths,
    build_preparation_record,
    get_output_paths,
    write_prepared,
)
from kineme.synergies.cohorts.study import Cohort, cohort
from kineme.synergies.fitting import FitOptions
from kineme.synergies.model_protocol import Rank
from kineme.synergies.preparing.inputs import resolve_inputs
from kineme.synergies.preparing.pipeline import Prepared, prepare


@dataclass(frozen=True, eq=False)
class PrepareResult:
    """The result of `prepare_recordings`.

    Attributes
    ----------
    prepared
        The envelopes, with the settings and the quality issues of each recording.
    paths
        The files that were written.
    notes
        The notes of `prepared`, after any on how the input files were interpreted.
    """

    prepared: Prepared
    paths: OutputPaths
    notes: list[str]

    def build_summary(self) -> dict[str, object]:
        """Return the content of the settings file, as JSON values."""
        return build_preparation_record(self.prepared)


@dataclass(frozen=True, eq=False)
class CohortResult:
    """The result of `analyze_cohort`.

    Attributes
    ----------
    cohort
        The fits, clusters and comparisons.
    page_path
        The HTML report. The tables and figures are in the same directory.
    """

    cohort: Cohort
    page_path: Path

    def build_summary(self) -> dict[str, Any]:
        """Return the main tables, the muscles, the chance level and the notes, as JSON values."""
        return build_cohort_summary(self.cohort)


def prepare_recordings(
    recordings: Sequence[Path],
    output_path: Path,
    preset: str = "gait",
    *,
    events: Path | None = None,
    muscles: Path | None = None,
    references: Sequence[Path] = (),
    subject: str | None = None,
    side: str | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **changes: Any,
) -> PrepareResult:
    """Convert raw EMG files to a table of envelopes, a quality page and a settings file.

    Parameters
    ----------
    recordings
        Raw EMG files or manifests.
    output_path
        The table to write. The page and the settings file go beside it.
    preset, events, muscles, references, subject, side, **changes
        As in `synergies.prepare`.
    force
        Whether to replace existing output. An input is never replaced.
    progress
        Called as recordings complete.
    stop_event
        Cancels the job after the recordings in progress, before anything is written.

    Raises
    ------
    InputError
        If an input is invalid, or an output path may not be written.
    JobCancelledError
        If `stop_event` is set.
    """
    progress = make_cancellable(progress, stop_event)
    manifest_notes: list[str] = []
    entries = resolve_inputs(recordings, references, subject, side, manifest_notes.append)
    input_paths = [*recordings, events, muscles]
    for entry in entries:
        input_paths += [entry.path, entry.events_path]
    output_paths = get_output_paths(output_path)
    for path in output_paths:
        validate_output_path(path, filter(None, input_paths), force=force)

    # `entries` already includes the references, so `prepare` cannot apply this default itself.
    if references and not changes.get("normalise"):
        changes["normalise"] = "reference"
    prepared = prepare(
        entries, preset, events=events, muscles=muscles, progress=progress, **changes
    )
    prepared.notes[:0] = manifest_notes
    raise_if_cancelled(stop_event)
    write_prepared(output_path, prepared)

    notes = []
    has_manifest = any(entry.path not in recordings for entry in entries)
    if len(recordings) == len(prepared.people) > 1 and not has_manifest:
        notes.append("Each file is taken for a person. If they are one person's, pass `subject=`.")
    return PrepareResult(prepared, output_paths, notes + prepared.notes)


def analyze_cohort(
    envelopes: Sequence[Path],
    output_directory: Path,
    reference: Sequence[Path] = (),
    *,
    models: Sequence[str] | None = None,
    targets: Path | None = None,
    rank: Rank | str | None = None,
    clusters: int | None = None,
    cyclic: bool | None = None,
    distinct_groups: bool = False,
    coordinates: Sequence[str] = (),
    samples: int | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    axes: str | None = None,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
    **options: Unpack[FitOptions],
) -> CohortResult:
    """Run a cohort study on tables of envelopes, and write its tables, figures and page.

    Parameters
    ----------
    envelopes
        Tables of envelopes, or directories of them.
    output_directory
        Where to write. It is created if necessary.
    reference
        The tables or directories of the controls. With them, `envelopes` are the patients.
    models, rank, clusters, cyclic, distinct_groups, seed, **options
        As in `synergies.cohort`.
    targets
        A table of `condition` and one column per coordinate.
    coordinates
        The columns of `targets` to use, if that is ambiguous.
    samples, exclude, include, axes
        As in `synergies.read_people`.
    force
        Whether to replace earlier results in `output_directory`. An input is never replaced.
    progress
        Called as subjects complete.
    stop_event
        Cancels the job after the subjects in progress, before anything is written.

    Raises
    ------
    InputError
        If an input is invalid, or `output_directory` may not be written.
    JobCancelledError
        If `stop_event` is set.
    """
    # The figures need matplotlib, which `prepare_recordings` must not pay for.
    from kineme.report.synergies.cohort_folder import write_cohort
    from kineme.report.synergies.output_files import COHORT_FILES, validate_output_directory

    progress = make_cancellable(progress, stop_event)
    input_paths = list_envelope_files([*envelopes, *reference])
    if targets:
        input_paths.append(targets)
    validate_output_directory(output_directory, input_paths, COHORT_FILES, force=force)
    read_group = partial(read_people, samples=samples, exclude=exclude, include=include, axes=axes)
    study = cohort(
        read_group(envelopes),
        read_group(reference),
        models=models,
        targets=read_targets(targets, coordinates) if targets else None,
        rank=rank,
        clusters=clusters,
        cyclic=cyclic,
        distinct_groups=distinct_groups,
        seed=seed,
        progress=progress,
        **options,
    )
    raise_if_cancelled(stop_event)
    return CohortResult(study, write_cohort(output_directory, study))
