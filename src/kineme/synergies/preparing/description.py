"""What `prepare` did, in words: the methods paragraph, and the inputs used and left out."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version

from kineme.io.subjects import format_subject_names
from kineme.synergies.envelopes import format_names
from kineme.synergies.preparing.epochs import get_phase_sample_counts
from kineme.synergies.preparing.quality import ARTEFACT, DEAD
from kineme.synergies.preparing.recording import ProcessedRecording
from kineme.synergies.preparing.settings import Settings

_NORMALISATION_PHRASES = {
    "range": "scaled from its minimum to its maximum",
    "peak": "divided by its peak",
    "variance": "scaled to unit variance",
    "reference": "divided by its peak in the reference contractions",
}
_DROPPED_CHANNEL_PHRASES = {
    DEAD: "for lack of activity",
    "excluded": "by the authors",
    "absent": "as absent",
}
_MAX_DISPLAYED_NAMES = 40


def describe_inputs(recordings: Sequence[ProcessedRecording]) -> list[str]:
    """Return lines on the subjects, files and channels of `recordings`, each list stated once."""
    keys = list(dict.fromkeys(item.entry.subject_key for item in recordings if item.valid_epochs))
    lines = []
    if any(names := format_subject_names(keys)):
        lines.append(f"Subjects: {format_names(names, _MAX_DISPLAYED_NAMES)}.")
    files_by_channels: dict[str, list[str]] = {}
    for recording in recordings:
        text = f"used {', '.join(recording.muscles)}."
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in recording.left_out.items():
            names_by_reason.setdefault(reason, []).append(name)
        if listing := [
            f"{format_names(names)} ({reason})" for reason, names in names_by_reason.items()
        ]:
            text += f" Left out: {'; '.join(listing)}."
        files_by_channels.setdefault(text, []).append(recording.entry.name)
    return lines + [
        f"{format_names(list(dict.fromkeys(files)), _MAX_DISPLAYED_NAMES)}: {text}"
        for text, files in files_by_channels.items()
    ]


def format_methods(
    settings: Settings, recordings: Sequence[ProcessedRecording], excluded_count: int
) -> str:
    """Return the methods paragraph for `settings` and `recordings`, of which one is usable.

    The manifest excluded `excluded_count` further recordings.
    """
    name = settings.epoch_name
    valid_count = sum(len(recording.valid_epochs) for recording in recordings)
    epoch_count = sum(len(recording.epochs) for recording in recordings)
    artefact_count = sum(
        issue.kind == ARTEFACT and issue.dropped
        for recording in recordings
        for issue in recording.findings
    )
    muscles = dict.fromkeys(name for recording in recordings for name in recording.muscles)
    sentences = [
        _format_filtering(settings, recordings),
        f"The channels were {', '.join(muscles)}.",
    ]
    sentences += _format_dropped_channels(recordings)
    if excluded_count:
        sentences.append(f"Recordings excluded by the authors: {excluded_count}.")
    if settings.delay_s:
        sentences.append(f"A delay of {1000 * settings.delay_s:g} ms was removed.")
    sentences.append(_format_segmentation(settings, recordings))
    if settings.duration_s:
        sentences.append(f"Each lasted {settings.duration_s:g} s from onset.")
    if settings.subtract_tonic:
        sentences.append("A ramp between the levels around each movement was subtracted.")
    sentences.append(f"{name.capitalize()}s kept: {valid_count} of {epoch_count}.")
    if artefact_count:
        sentences.append(
            "Where a muscle peaked at over four times its usual level, it was treated as missing "
            f"for that {name} (n = {artefact_count})."
        )
    if settings.epoch_mean:
        sentences.append(f"Each {name} was reduced to its mean over time.")
    if settings.average:
        sentences.append(f"The {name}s of each condition were averaged.")
    if phrase := _NORMALISATION_PHRASES.get(settings.normalise):
        sentences.append(f"Each muscle was {phrase}, over all conditions of a subject and session.")
    sentences.append(f"This was done with kineme {version('kineme')}.")
    return " ".join(sentences)


def _format_filtering(settings: Settings, recordings: Sequence[ProcessedRecording]) -> str:
    """Return the sentence on sampling rates and filters."""
    rates_hz = sorted({round(recording.rate_hz, 1) for recording in recordings})
    rates = " or ".join(f"{rate_hz:g}" for rate_hz in rates_hz)
    filters = f"low-pass filtered at {settings.low_pass_hz:g} Hz"
    if not all(recording.was_rectified for recording in recordings):
        steps = ["centred"]
        if settings.high_pass_hz:
            steps.append(f"high-pass filtered at {settings.high_pass_hz:g} Hz")
        if settings.notch_hz:
            steps.append(f"notch filtered at {settings.notch_hz:g} Hz and its harmonics")
        filters = f"{', '.join(steps)}, rectified and {filters}"
    return (
        f"EMG sampled at {rates} Hz was {filters} (Butterworth filters of order {settings.order}, "
        "run forward and back), and clipped at zero."
    )


def _format_segmentation(settings: Settings, recordings: Sequence[ProcessedRecording]) -> str:
    """Return the sentence on the events and on time normalisation."""
    usable = [recording for recording in recordings if recording.valid_epochs]
    if settings.continuous:
        extent = "kept whole"
        if settings.window_s:
            extent = f"cut into windows of {settings.window_s:g} s, without any shorter remainder"
        return f"The envelopes were resampled to {settings.samples} Hz and {extent}."
    origins = " or ".join(sorted({recording.event_origin for recording in usable}))
    counts = get_phase_sample_counts(usable[0].valid_epochs[0], settings)
    if len(counts) == 1:
        points = f"{counts[0]} points"
    elif settings.cycles_from:
        points = f"{counts[0]} points up to its maximum and {counts[1]} after it"
    elif len(settings.event_names) == 2 and settings.cyclic:
        points = f"{counts[0]} points before {settings.event_names[1]!r} and {counts[1]} after it"
    elif settings.cyclic:
        points = f"{counts[0]} points of stance and {counts[1]} of swing"
    else:
        points = (
            f"{counts[1]} points, after {counts[0]} points for the {settings.before_s:g} s "
            "before onset"
        )
    return f"{settings.epoch_name.capitalize()}s were cut {origins} and resampled to {points}."


def _format_dropped_channels(recordings: Sequence[ProcessedRecording]) -> list[str]:
    """Return a sentence per reason for which channels were dropped, with their names."""
    sentences = []
    for kind, phrase in _DROPPED_CHANNEL_PHRASES.items():
        counts = Counter(
            issue.item
            for recording in recordings
            for issue in recording.findings
            if issue.kind == kind
        )
        items = [
            f"{name} (in {count} of {len(recordings)} recordings)" if len(recordings) > 1 else name
            for name, count in counts.items()
        ]
        if items:
            sentences.append(f"Channels dropped {phrase}: {'; '.join(items)}.")
    return sentences
