"""Reading a dataset of clips, in whichever of three layouts it has.

The layouts are label directories, a manifest table, and DVS128 Gesture as IBM or Tonic stores it.
Reading a dataset lists its clips without decoding them.
"""

from dataclasses import replace
from pathlib import Path

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.column_names import normalize_name
from kineme.io.dvs_gesture import TRAIN_LIST_NAME, read_dvs_gesture
from kineme.io.examples import Dataset as Dataset
from kineme.io.examples import Example as Example
from kineme.io.examples import Label as Label
from kineme.io.examples import match_subject, scan_clip_directory
from kineme.io.files import find_entry
from kineme.io.formats import TEXT_SUFFIXES, is_clip_file, is_image_sequence
from kineme.io.manifest import MANIFEST_NAME, Manifest, is_manifest


def read_dataset(
    path: str | Path, subject_from: str | None = None, *, classes: int | None = None
) -> Dataset:
    """List the labelled clips of a dataset.

    Parameters
    ----------
    path
        A directory arranged as `label/clip` or `label/grade/clip`, a manifest, a directory that
        contains `clips.csv`, or the DVS128 Gesture directory.
    subject_from
        A regular expression searched in each clip's relative path. Its first group, or else the
        whole match, is the subject. A directory that it matches is neither label nor grade.
    classes
        For DVS128 Gesture only: 11 (the default) for all clips, or 10 to omit "other_gestures"
        and each recording's second arm roll.

    Raises
    ------
    InputError
        If `path` matches no layout, or an annotation is missing or invalid.
    """
    path = Path(path)
    if not path.exists():
        raise InputError("no such directory or manifest", "Check the path.", path)
    if path.is_file() and not is_manifest(path) and is_clip_file(path):
        remedy = (
            "Give a directory of labelled clips, or a manifest. To cut this one into clips, "
            "record it as a take first."
        )
        raise InputError("is one recording, not a dataset", remedy, path)
    manifest = find_entry(path, MANIFEST_NAME) if path.is_dir() else path
    if manifest is None and (dataset := read_dvs_gesture(path, 11 if classes is None else classes)):
        return dataset
    if classes is not None:
        raise InputError(
            "is not IBM's DVS128 Gesture",
            f"Give the directory with {TRAIN_LIST_NAME}, or omit the option that requires it.",
            path,
        )
    if manifest is None:
        return _read_label_directories(path, subject_from)
    return Manifest(manifest).build_dataset(subject_from)


def read_unlabelled(path: Path) -> Dataset:
    """List clips for prediction, where labels are optional.

    Parameters
    ----------
    path
        One clip, a directory to search recursively, a manifest, or the DVS128 Gesture directory
        (of which both the training and the test set are listed).
    """
    if not path.is_dir():
        if is_manifest(path):
            return Manifest(path, require_labels=False).build_dataset()
        return _make_single_clip_dataset(path)
    if manifest := find_entry(path, MANIFEST_NAME):
        return Manifest(manifest, require_labels=False).build_dataset()
    if dataset := read_dvs_gesture(path, 11):
        test_examples = dataset.held_out.examples if dataset.held_out else []
        return replace(dataset, examples=dataset.examples + test_examples)
    if is_image_sequence(path):
        return _make_single_clip_dataset(path)
    clip_names, ignored_names = scan_clip_directory(path)
    examples = [Example(Clip(path / name), name) for name in clip_names]
    return Dataset(examples, "a directory", ignored=tuple(ignored_names))


def _make_single_clip_dataset(path: Path) -> Dataset:
    """Wrap one unlabelled file or image sequence in a dataset."""
    return Dataset([Example(Clip(path), path.name)], "one clip")


def _read_label_directories(root: Path, subject_from: str | None) -> Dataset:
    """Read `label/clip` or `label/grade/clip`, with optional subject directories at any depth."""
    clip_names, ignored_names = scan_clip_directory(root)
    # A text file in the root has no label, so it is a note even if it resembles events.
    note_names = [
        name for name in clip_names if "/" not in name and name.lower().endswith(TEXT_SUFFIXES)
    ]
    clip_names = [name for name in clip_names if name not in note_names]
    if not clip_names:
        raise InputError("has no clips in label directories", "Arrange clips as label/clip.", root)

    # macOS decomposes accents. Normalize, so that a label is the same string on every system.
    display_names = [normalize_name(name) for name in clip_names]
    matches = [
        match_subject(name, subject_from) if subject_from else (None, -1) for name in display_names
    ]
    subject_depths = _find_subject_depths(display_names, [subject for subject, _ in matches])

    examples, layouts = [], set()
    for name, display_name, (subject, match_depth) in zip(
        clip_names, display_names, matches, strict=True
    ):
        roles, annotations = [], list[str]()
        for depth, directory in enumerate(display_name.split("/")[:-1]):
            if depth == match_depth or depth in subject_depths:
                roles.append("subject")
            else:
                roles.append("grade" if annotations else "label")
                annotations.append(directory)
        if len(annotations) not in (1, 2):
            raise InputError(
                "is not in a label directory",
                f"Arrange clips as label/clip or label/grade/clip, or add a {MANIFEST_NAME}.",
                root / name,
            )
        layouts.add("/".join([*roles, "clip"]))
        grade = annotations[1] if len(annotations) == 2 else None
        examples.append(Example(Clip(root / name), display_name, annotations[0], grade, subject))
    layout = f"directories {' and '.join(sorted(layouts))}"
    return Dataset(examples, layout, ignored=(*ignored_names, *note_names))


def _find_subject_depths(relative_paths: list[str], subjects: list[str | None]) -> set[int]:
    """Return the depths at which the directory name equals the subject in every path."""
    # A depth that equals the subject in only some paths is a numeric label or grade.
    depths_per_path = [
        {depth for depth, directory in enumerate(path.split("/")[:-1]) if directory == subject}
        for path, subject in zip(relative_paths, subjects, strict=True)
    ]
    return set.intersection(*depths_per_path)
