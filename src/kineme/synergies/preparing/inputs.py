"""Resolution of the inputs of `prepare` (files, manifests, arrays) to one entry per recording."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from kineme.errors import InputError
from kineme.io.emg.manifest import ManifestEntry, NoteCallback, ignore_note, read_emg_manifest
from kineme.io.emg.signals import Emg
from kineme.io.envelopes import DEFAULT_CONDITION
from kineme.io.subjects import SubjectKey, parse_side

RecordingInput: TypeAlias = str | PathLike[str] | Emg | ManifestEntry
"""The path of a recording or of a manifest, a recording in memory, or one row of a manifest."""


def is_trial_data(recordings: object) -> bool:
    """Return whether `recordings` is one recording's arrays or trials, not inputs to resolve."""
    items: Sequence[Any] = recordings if isinstance(recordings, list | tuple) else [recordings]
    if len(items) > 1 and all(isinstance(item, Emg) and item.trial.name for item in items):
        return len({item.source for item in items}) == 1
    return not all(isinstance(item, str | PathLike | Emg | ManifestEntry) for item in items)


def resolve_inputs(
    recordings: RecordingInput | Sequence[RecordingInput],
    references: Sequence[str | PathLike[str]] = (),
    subject: str | None = None,
    side: str | None = None,
    on_note: NoteCallback = ignore_note,
) -> list[ManifestEntry]:
    """Expand manifests, and assign a subject to every recording.

    Parameters
    ----------
    recordings
        One input or several. Without `subject`, each recording outside a manifest is a separate
        subject, named after its file.
    references
        Files of reference contractions. They require that there is exactly one subject.
    subject
        The subject of all recordings that do not name one. Each file is then a condition.
    side
        "left" or "right", for all recordings that do not name a side.
    on_note
        Called with each message about columns of a manifest that were renamed or not used.

    Returns
    -------
    list[ManifestEntry]
        The recordings in input order, followed by `references`.

    Raises
    ------
    InputError
        If the subject of a manifest's recordings or of `references` is ambiguous.
    """
    if isinstance(recordings, str | PathLike | Emg | ManifestEntry):
        recordings = [recordings]
    inputs = list(recordings)
    name_by_path = _build_unique_names(inputs)
    entries: list[ManifestEntry] = []
    for number, item in enumerate(inputs, start=1):
        if isinstance(item, ManifestEntry):
            entries.append(item)
            continue
        recording = item if isinstance(item, Emg) else Path(item)
        if isinstance(recording, Path) and (
            manifest_entries := read_emg_manifest(recording, on_note)
        ):
            entries += _assign_subject(manifest_entries, subject, recording)
        elif len(inputs) == 1:
            entries.append(ManifestEntry(recording, SubjectKey(subject or "")))
        else:
            path = recording if isinstance(recording, Path) else recording.source
            name = name_by_path[path.resolve()] if path else f"recording {number}"
            condition = name if subject else DEFAULT_CONDITION
            entries.append(
                ManifestEntry(recording, SubjectKey(subject or name), fallback_condition=condition)
            )

    default_side = parse_side(side or "")
    for index, entry in enumerate(entries):
        if not entry.subject_key.side:
            subject_key = entry.subject_key._replace(side=default_side)
            entries[index] = replace(entry, subject_key=subject_key)
    subject_keys = list(dict.fromkeys(entry.subject_key for entry in entries))
    if references and len(subject_keys) != 1:
        raise InputError(
            f"`references=` applies to one person but there are {len(subject_keys)}",
            "List each person's reference contractions in the manifest, with the condition `mvc`.",
        )
    return entries + [ManifestEntry(Path(path), subject_keys[0], "mvc") for path in references]


def find_case_variants(entries: Sequence[ManifestEntry]) -> list[str]:
    """Return a note for each subject, session or condition of `entries` that differs only in case.

    Such a pair is probably a typing error, and splits one subject's amplitude scale in two.
    """
    names_by_column = {
        "subjects": [entry.subject_key.subject for entry in entries],
        "sessions": [entry.subject_key.session for entry in entries],
        "conditions": [entry.condition for entry in entries if not entry.is_reference],
    }
    notes = []
    for column, names in names_by_column.items():
        first_variants: dict[str, str] = {}
        for name in dict.fromkeys(names):
            first_variant = first_variants.setdefault(name.casefold(), name)
            if first_variant != name:
                notes.append(
                    f"The {column} {first_variant!r} and {name!r} differ only in case, and are "
                    "kept apart."
                )
    return notes


def _assign_subject(
    entries: list[ManifestEntry], subject: str | None, manifest_path: Path
) -> list[ManifestEntry]:
    """Assign `subject` to the entries of a manifest that has no subject column."""
    if entries[0].subject_key.subject:
        return entries
    # A guess would either pool several subjects, or scale one subject's conditions separately.
    if not subject and len({entry.path for entry in entries}) > 1:
        remedy = "Add a column `subject`, or pass `subject=` if all are of one person."
        raise InputError("does not say whose recordings these are", remedy, str(manifest_path))
    return [
        replace(entry, subject_key=entry.subject_key._replace(subject=subject or ""))
        for entry in entries
    ]


def _build_unique_names(inputs: Sequence[RecordingInput]) -> dict[Path, str]:
    """Name each resolved path by its stem, with as many parent directories as uniqueness needs."""
    files = (item.source if isinstance(item, Emg) else item for item in inputs)
    paths = {Path(file).resolve() for file in files if isinstance(file, str | PathLike)}
    for depth in range(1, max((len(path.parts) for path in paths), default=0)):
        name_by_path = {path: "/".join(path.with_suffix("").parts[-depth:]) for path in paths}
        if len(set(name_by_path.values())) == len(paths):
            return name_by_path
    return {path: f"{path.parent.name}/{path.name}" for path in paths}  # Only suffixes differ.
