"""Training a project's model, with its held-out accuracy and advice on what to record next."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kineme.errors import InputError
from kineme.io.dataset import Dataset, Example, Label
from kineme.progress import ProgressCallback
from kineme.recognition.labels import ClassLabel
from kineme.workflows.project.catalog import ClipEntry, read_catalog
from kineme.workflows.project.layout import JobOutcome, JobRequest, Project
from kineme.workflows.recognition import run_evaluation, run_training

MIN_CLIP_COUNT = 5
"""Clips per class, as in the published measurements. Accuracy falls steeply with fewer."""
MIN_PERSON_COUNT = 3
_MIN_CONFUSED_FRACTION = 0.15
_MAX_SUGGESTION_COUNT = 3
"""The number of classes or pairs that one kind of suggestion names."""


def train_model(project: Project) -> JobRequest:
    """Return the job that trains the model of `project` on all its clips, and evaluates it."""
    return JobRequest("training", "Training", partial(_run_training_job, project))


def _run_training_job(
    project: Project, progress: ProgressCallback, stop_event: threading.Event
) -> JobOutcome:
    catalog = read_catalog(project)
    entries = catalog.usable_entries
    if not entries:
        raise catalog.error or InputError("there are no clips", "Record some under Examples.")
    summary = _evaluate_entries(entries, progress, stop_event)
    dataset = Dataset([entry.example for entry in entries], "the project")
    result = run_training(
        dataset,
        project.model_path,
        skip_bad=True,
        force=True,
        progress=progress,
        stop_event=stop_event,
    )
    notes = [*catalog.notes, *result.notes]
    if excluded_count := len(catalog.entries) - len(entries):
        notes.append(f"Clips left out as missing or outside the project: {excluded_count}.")
    outlier_ids = [entry.id for entry in entries if entry.example.name in result.outlier_names]
    summary |= {
        "digest": catalog.compute_digest(),
        "recipe": result.recipe_description,
        "outlier_ids": outlier_ids,
        "suggestions": _build_suggestions(entries, summary, len(outlier_ids)),
        "notes": [project.format_message(note) for note in notes],
    }
    project.write_state("training", summary)
    return JobOutcome("The model is trained.")


def _evaluate_entries(
    entries: Sequence[ClipEntry], progress: ProgressCallback, stop_event: threading.Event
) -> dict[str, Any]:
    """Hold out people if every class has several, or else takes. Clips of a take are too alike."""
    examples = [entry.example for entry in entries]
    class_names = [_format_class(example) for example in examples]
    if len(set(class_names)) < 2:
        reason = "With one movement there is nothing to confuse it with, so there is no accuracy."
        return {"accuracy": None, "validation": reason, "confusion": None}
    groupings: dict[str, tuple[Sequence[Label | None], str]] = {
        "people": (
            [example.subject for example in examples],
            "Expect about this for a new person.",
        ),
        "takes": ([entry.take for entry in entries], "Expect less for a new person."),
    }
    for unit, (groups, interpretation) in groupings.items():
        group_counts = Counter(name for name, _ in set(zip(class_names, groups, strict=True)))
        if min(group_counts.values()) < 2:
            continue
        grouped = [replace(e, subject=group) for e, group in zip(examples, groups, strict=True)]
        outcome = run_evaluation(
            Dataset(grouped, "the project"), skip_bad=True, progress=progress, stop_event=stop_event
        )
        (result,) = outcome.results
        return {
            "accuracy": result.accuracy,
            "validation": (
                f"Measured on held-out {unit}: each of the {len(set(groups))} {unit} was tested "
                f"with a model that had not seen them. {interpretation}"
            ),
            "classes": [_format_class(name) for name in outcome.evaluation.classes],
            "confusion": result.confusion.tolist(),
        }
    reason = "The accuracy cannot be measured until every movement has a second person or take."
    return {"accuracy": None, "validation": reason, "confusion": None}


def _build_suggestions(
    entries: Sequence[ClipEntry], summary: dict[str, Any], outlier_count: int
) -> list[str]:
    """Return advice, the most useful first."""
    entries_by_class = defaultdict(list)
    for entry in entries:
        entries_by_class[_format_class(entry.example)].append(entry)
    people = {entry.example.subject for entry in entries}
    suggestions = []
    if outlier_count:
        suggestions.append(f"Check the clips marked as unusual under Examples: {outlier_count}.")
    if summary["confusion"]:
        counts = np.array(summary["confusion"])
        totals = counts.sum(axis=1)
        fractions = np.triu((counts + counts.T) / np.maximum(totals + totals[:, None], 1), 1)
        for index in np.argsort(-fractions, axis=None)[:_MAX_SUGGESTION_COUNT]:
            first, second = (summary["classes"][i] for i in np.unravel_index(index, counts.shape))
            if fractions.flat[index] >= _MIN_CONFUSED_FRACTION:
                suggestions.append(f"Record more of {first} and {second}, which get confused.")
    class_suggestions = []
    for name, members in sorted(entries_by_class.items(), key=lambda item: len(item[1])):
        if missing_people := people - {entry.example.subject for entry in members}:
            class_suggestions.append(f"Record {name} with {min(map(str, missing_people))}.")
        elif len({entry.take for entry in members}) < 2:
            class_suggestions.append(f"Record a second take of {name}.")
        elif len(members) < MIN_CLIP_COUNT:
            class_suggestions.append(f"Record {MIN_CLIP_COUNT - len(members)} more of {name}.")
    suggestions += class_suggestions[:_MAX_SUGGESTION_COUNT]
    if len(people) < MIN_PERSON_COUNT:
        suggestions.append("Record every movement with another person, if others will use it.")
    return suggestions or ["Nothing stands out. Another person, room or camera angle helps most."]


def _format_class(annotated: Example | ClassLabel) -> str:
    """Return the label of an `Example` or a `ClassLabel`, with any grade."""
    label, grade = annotated.label, annotated.grade
    return str(label) if grade is None else f"{label} ({grade})"
