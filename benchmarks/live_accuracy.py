"""Accuracy of live recognition on joined clips: python live_accuracy.py DATA [TABLE]...

A TABLE is a key of `TABLES`. A stream has one random clip of each class by a held-out subject.
"""

import copy
import sys
import zlib
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from live_recordings import concatenate_clips, match_segments

from kineme import Video, Watcher, read_dataset
from kineme.recognition.fitting import train_model
from kineme.recognition.labels import ClassLabel
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

DRAW_SEED, FIRST_STREAM_SEED = 0, 100
SENSOR = 128, 128
STREAMS_PER_SUBJECT = 2
DURATION_FACTORS = (1, 0.6, 1.6)
DRAW_COUNT, TRAINED_CLASS_COUNT = 10, 6


@contextmanager
def memoize_segment_features():
    """Extract each segment's features once, as all models of one stream have the same pipeline."""
    extract_features, features_by_key = Pipeline.extract_recording_features, {}

    def get_features(pipeline, recording, **options):
        is_video = isinstance(recording, Video)
        content = recording.frames[:, ::8, ::8] if is_video else recording.x
        key = zlib.crc32(content.tobytes()), round(recording.duration_s, 2)
        if key not in features_by_key:
            features_by_key[key] = extract_features(pipeline, recording, **options)
        return features_by_key[key]

    with mock.patch.object(Pipeline, "extract_recording_features", get_features):
        yield


def shuffle_items(items, rng):
    return [items[index] for index in rng.permutation(len(items))]


def iter_streams(examples, count_per_subject):
    """Yield a subject, a stream's index, its (recording, class) pairs, and a generator of rests."""
    subjects = sorted({example.subject for example in examples})
    for subject_index, subject in enumerate(subjects):
        for stream_index in range(count_per_subject):
            seed = FIRST_STREAM_SEED + stream_index * len(subjects) + subject_index
            rng = np.random.default_rng(seed)
            clip_by_class = {
                ClassLabel(example.label, example.grade): example.clip
                for example in shuffle_items(examples, rng)
                if example.subject == subject
            }
            pairs = [(clip.read(SENSOR), target) for target, clip in clip_by_class.items()]
            yield subject, stream_index, shuffle_items(pairs, rng), rng


def train_without_subject(examples, subject, labels=None):
    training_examples = [
        example
        for example in examples
        if example.subject != subject and (labels is None or example.label in labels)
    ]
    return train_model(training_examples, MOTION)[0]


def watch_clips(model, labelled_clips, rng):
    """Concatenate clips, and return the detected movements and the true segments."""
    watcher, movements, true_segments = Watcher(model), [], []
    for chunk in concatenate_clips(labelled_clips, copy.deepcopy(rng), true_segments):
        movements += watcher.push(chunk)
    return movements + watcher.finish(), true_segments


def scale_duration(recording, factor):
    if isinstance(recording, Video):
        return replace(recording, times_s=factor * recording.times_s)
    return replace(recording, t_us=np.int64(factor * recording.t_us))


def remove_templates(model):
    """Return `model` as an earlier release would have stored it."""
    pipeline = replace(model.pipeline, recipe=replace(model.pipeline.recipe, templates={}))
    return replace(model, pipeline=pipeline)


def score_stream(movements, true_segments):
    pairs = match_segments(movements, true_segments)
    return Counter(
        detected=len(movements),
        true=len(true_segments),
        matched=len(pairs),
        correct=sum((item.label, item.grade) == truth.target_class for item, truth in pairs),
        timely=sum(item.reported_s - truth.end_s <= 0.5 for item, truth in pairs),
    )


def measure_trained_classes(name, examples):
    """Train on all classes, and play each subject's clips at three speeds."""
    totals = defaultdict(Counter)
    for subject, _, labelled_clips, rng in iter_streams(examples, 1):
        model = train_without_subject(examples, subject)
        runs = {f"{factor} times as long": (model, factor) for factor in DURATION_FACTORS}
        runs["without templates"] = remove_templates(model), 1
        with memoize_segment_features():
            for title, (run_model, factor) in runs.items():
                scaled = [(scale_duration(clip, factor), target) for clip, target in labelled_clips]
                # Each rehab clip has its own camera, so concatenating them would reveal the cuts.
                for sequence in [[pair] * 2 for pair in scaled] if name == "rehab" else [scaled]:
                    totals[title] += score_stream(*watch_clips(run_model, sequence, rng))
    for title, total in totals.items():
        f1 = 2 * total["correct"] / (total["detected"] + total["true"])
        print(
            f"{name}, {title}: F1 {f1:.3f}; counted {total['detected']} of {total['true']}; "
            f"{total['timely'] / total['matched']:.1%} within 0.5 s",
            flush=True,
        )


def measure_unknown_classes(name, examples, draws):
    """Train on each set of labels in `draws`. Each subject performs every class once per draw."""
    total = Counter()
    for subject, stream_index, labelled_clips, rng in iter_streams(examples, STREAMS_PER_SUBJECT):
        with memoize_segment_features():
            for labels in draws[stream_index::STREAMS_PER_SUBJECT]:
                model = train_without_subject(examples, subject, labels)
                movements, true_segments = watch_clips(model, labelled_clips, rng)
                trained = [item for item in true_segments if item.target_class.label in labels]
                unknown = [item for item in true_segments if item.target_class.label not in labels]
                midpoints_s = np.array([(item.start_s + item.end_s) / 2 for item in movements])
                total.update(
                    trained=len(trained),
                    correct=score_stream(movements, trained)["correct"],
                    unknown=len(unknown),
                    triggered=sum(
                        ((item.start_s < midpoints_s) & (midpoints_s < item.end_s)).any()
                        for item in unknown
                    ),
                )
    print(
        f"{name}, {len(draws)} draws of {len(labels)} classes: "
        f"{total['triggered'] / total['unknown']:.1%} of {total['unknown']} unknown trigger; "
        f"{total['correct'] / total['trained']:.1%} of {total['trained']} trained are correct",
        flush=True,
    )


def measure_six_classes(name, examples):
    labels, rng = sorted({example.label for example in examples}), np.random.default_rng(DRAW_SEED)
    draws = [
        rng.choice(labels, TRAINED_CLASS_COUNT, replace=False).tolist() for _ in range(DRAW_COUNT)
    ]
    measure_unknown_classes(name, examples, draws)


def measure_half_of_classes(name, examples):
    labels = sorted({example.label for example in examples})
    measure_unknown_classes(name, examples, [labels[::2], labels[1::2]])


TABLES = {
    "trained": (measure_trained_classes, ("actions", "signs")),
    "rehab": (measure_trained_classes, ("rehab",)),
    "six": (measure_six_classes, ("actions", "signs")),
    "half": (measure_half_of_classes, ("actions", "signs")),
}

if __name__ == "__main__":
    for table in sys.argv[2:] or TABLES:
        measure_table, names = TABLES[table]
        for name in names:
            measure_table(name, read_dataset(Path(sys.argv[1]) / name).examples)
