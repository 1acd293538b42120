"""What `cohort` did, in words: its notes, the inputs that it used, and its methods paragraph."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from kineme.synergies.cohorts.clustering import get_match_threshold
from kineme.synergies.cohorts.permutation import PERMUTATION_COUNT
from kineme.synergies.cohorts.subjects import SubjectFit
from kineme.synergies.envelopes import format_names
from kineme.synergies.methods_paragraph import describe_algorithm

if TYPE_CHECKING:
    from kineme.synergies.cohorts.study import Cohort

_MAX_DISPLAYED_NAMES = 40


def merge_notes(members: Sequence[SubjectFit]) -> list[str]:
    """Return each note of `members` once, with the names of those it concerns unless it is all."""
    names_by_note: dict[str, list[str]] = {}
    for member in members:
        for note in dict.fromkeys((member.study or member.fit).notes):
            names_by_note.setdefault(note, []).append(member.name)
    return [
        note
        if len(names) == len(members) or note.startswith("Files left out")
        else f"{format_names(names)}: {note}"
        for note, names in names_by_note.items()
    ]


def describe_inputs(cohort: "Cohort") -> list[str]:
    """Return lines on the subjects and files of each group of `cohort`, and on its muscles."""
    lines = []
    for group in cohort.groups:
        names_by_subject: dict[str, list[str]] = {}
        for member in group.members:
            names_by_subject.setdefault(member.key.subject, []).append(member.name)
        subjects = [
            names[0] if len(names) == 1 else f"{subject} ({', '.join(names)})"
            for subject, names in names_by_subject.items()
        ]
        listing = format_names(subjects, _MAX_DISPLAYED_NAMES)
        line = f"{group.name.capitalize()} ({len(subjects)}): {listing}."
        sources = (member.envelopes.source for member in group.members)
        if files := list(dict.fromkeys(Path(source).name for source in sources if source)):
            line += f" Files: {format_names(files, _MAX_DISPLAYED_NAMES)}."
        lines.append(line)
    return [*lines, f"Muscles ({len(cohort.muscles)}): {', '.join(cohort.muscles)}."]


def format_methods(cohort: "Cohort") -> str:
    """Return the methods paragraph of `cohort`, with its exclusions."""
    groups = cohort.groups
    sizes = " and ".join(f"{len(group.subjects)} {group.name}" for group in groups)
    fit_count = sum(len(group.members) for group in groups)
    sentences = [
        f"The envelopes of {sizes} were analysed with kineme {version('kineme')}, on the muscles "
        f"{', '.join(cohort.muscles)}.",
        "Each subject was fitted separately.",
    ]
    if fit_count > sum(len(group.subjects) for group in groups):
        sentences[-1] = (
            f"Each session and side was fitted separately ({fit_count} fits), and their measures "
            "were averaged within each subject."
        )
    whose = f"the {groups[-1].name}' " if len(groups) > 1 else "the "
    sentences += [
        describe_algorithm(groups[0].members[0].fit),
        f"Spherical k-means, with at most one module of a fit in each cluster, grouped {whose}"
        f"spatial modules into {len(groups[-1].clusters)} clusters. A module with a cosine below "
        f"{get_match_threshold(cohort.chance):.2f} to its cluster (the 95th percentile between "
        "modules with shuffled muscles, at most 0.9) was left unclustered.",
        f"Timing was measured by the {'circular ' * cohort.cyclic}centre of activity and the width "
        "at half maximum, and clusters have 95% percentile bootstrap intervals over subjects.",
    ]
    if cohort.comparisons:
        sentences.append(
            "The patients' modules were assigned to the same clusters, and those left over were "
            "clustered among themselves. Merging and fractionation (Cheung et al. 2012) were "
            "identified by non-negative least squares against the controls' cluster means, and for "
            "each control against those of the other controls. walk-DMC scaled the one-synergy VAF "
            "to 100 for the controls' mean, less 10 per standard deviation above it."
        )
    if any(not test.is_paired for test in cohort.tests):
        sentences.append(
            "Groups were compared by two-sided permutation tests of Welch's t that relabelled "
            "whole subjects, with Welch's 95% intervals and Hedges' g."
        )
    if any(test.is_paired for test in cohort.tests):
        sentences.append(
            "Sides or sessions were compared within subjects by two-sided sign-flip tests, with "
            "paired 95% t intervals and Hedges' g of the differences."
        )
    if cohort.tests:
        sentences.append(
            f"Each test used all permutations, or {PERMUTATION_COUNT} random ones if there were "
            "more. P-values were corrected by step-down min-P (Westfall and Young 1993) within "
            "each contrast and family: complexity (rank, one-synergy VAF and any walk-DMC), "
            "similarity, any rates of merging and fractionation, cluster centres, and widths."
        )
    if any(cohort.measures.values()):
        sentences.append(
            "Models were compared by paired 95% t intervals over subjects, uncorrected."
        )
    return " ".join([*sentences, *cohort.notes])
