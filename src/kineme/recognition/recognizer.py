"""`Recognizer`: the scikit-learn estimator that is the public Python API of recognition."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from kineme.arrays import Array, Floats
from kineme.errors import BadClipsError, InputError
from kineme.frames.localization import BodyLocator, MotionLocator, PersonLocator, WholeRegionLocator
from kineme.io.clips import Clip, ClipLike, as_clip
from kineme.io.dataset import Example, Label
from kineme.io.recordings import Box
from kineme.recognition.fitting import train_model, update_model
from kineme.recognition.model import Model, Prediction
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import Recipe, resolve_recipe
from kineme.recognition.serialization import load_model, save_model

_LOCATOR_NAMES: dict[type, str] = {
    MotionLocator: "motion",
    BodyLocator: "person",
    PersonLocator: "person",
    WholeRegionLocator: "frame",
}


class Recognizer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that learns movements from a few clips of each.

    Parameters
    ----------
    recipe
        "default", "motion", "pose", "paper", or a custom `Recipe`.
    locate
        How to locate the subject: "motion", "person", "frame", or a box (x, y, width, height) in
        pixels. None uses the recipe's locator. A box that is set after fitting applies at once; any
        other change needs another `fit`.
    sensor
        The (width, height), in pixels, for events that declare no sensor size.
    skip_bad
        Whether an unusable training clip gives a warning in place of an error.
    seed
        The seed of every random step.

    Attributes
    ----------
    classes_
        The labels, in the column order of `predict_proba`.
    model_
        The trained `Model`.
    """

    def __init__(
        self,
        recipe: str | Recipe = "default",
        *,
        locate: str | tuple[float, ...] | None = None,
        sensor: tuple[int, int] | None = None,
        skip_bad: bool = False,
        seed: int = 0,
    ) -> None:
        self.recipe = recipe
        self.locate = locate
        self.sensor = sensor
        self.skip_bad = skip_bad
        self.seed = seed

    def fit(
        self,
        clips: Iterable[ClipLike],
        labels: Iterable[Label],
        groups: Iterable[Label] | None = None,
        grades: Iterable[Label | None] | None = None,
    ) -> Self:
        """Train a new model.

        Parameters
        ----------
        clips
            Paths, or instances of `Clip`, `Video`, `Events` or `Keypoints`, each of one movement.
        labels
            The label of each clip: all text or all numbers.
        groups
            The subject of each clip. Without it, confidence is too high for unseen subjects.
        grades
            The grade of each clip, or None for the clips of an ungraded label.

        Raises
        ------
        InputError
            If the arguments differ in length, the classes are invalid, or a clip is unusable.
        """
        model, notes = train_model(
            _build_examples(clips, labels, groups, grades),
            resolve_recipe(self.recipe),
            locate=self.locate,
            sensor=self.sensor,
            seed=self.seed,
            skip_bad=self.skip_bad,
        )
        return self._set_model(model, notes)

    def partial_fit(
        self,
        clips: Iterable[ClipLike],
        labels: Iterable[Label],
        groups: Iterable[Label] | None = None,
        grades: Iterable[Label | None] | None = None,
        classes: object = None,
    ) -> Self:
        """Add clips or classes, with the same result as one `fit` on all clips.

        Parameters
        ----------
        clips, labels, groups, grades
            As in `fit`.
        classes
            Ignored. scikit-learn passes it, but classes need not be known in advance.
        """
        if not hasattr(self, "model_"):
            return self.fit(clips, labels, groups, grades)
        examples = _build_examples(clips, labels, groups, grades)
        model, notes = update_model(self._get_model(), examples, skip_bad=self.skip_bad)
        return self._set_model(model, notes)

    def recognize(self, clips: Iterable[ClipLike], label: Label | None = None) -> list[Prediction]:
        """Return the label, grade, probabilities and warnings of each clip.

        Parameters
        ----------
        clips
            As in `fit`.
        label
            The exercise to grade within. By default the label is predicted too.

        Raises
        ------
        InputError
            If `label` is not in `classes_`, or a clip is unusable.
        """
        clip_list, model = _convert_clips(clips), self._get_model()
        model.get_label_index(label)  # Fail before reading any clip.
        batch = model.predict_batch(clip_list, [label] * len(clip_list))
        if errors := list(batch.errors.values()):
            raise errors[0] if len(errors) == 1 else BadClipsError(errors)
        return list(batch.values.values())

    def predict(self, clips: Iterable[ClipLike]) -> Array:
        """Return the most probable label of each of `clips`, with shape (clips,)."""
        return np.array([prediction.label for prediction in self.recognize(clips)])

    def predict_proba(self, clips: Iterable[ClipLike]) -> Floats:
        """Return the probabilities of `clips`, as (clips, labels) in the order of `classes_`."""
        rows = [list(prediction.probabilities.values()) for prediction in self.recognize(clips)]
        return np.array(rows).reshape(-1, len(self.classes_))

    def save(self, path: str | Path) -> None:
        """Write the model file `path` atomically, replacing any existing file."""
        save_model(self._get_model(), Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return a fitted recognizer from the model file `path`.

        Raises
        ------
        InputError
            If the file is not a model, is corrupt, or has a newer format.
        """
        model = load_model(Path(path))
        pipeline = model.pipeline
        recognizer = cls(
            pipeline.recipe, locate=_get_locate(pipeline), sensor=pipeline.sensor, seed=model.seed
        )
        return recognizer._set_model(model, [])

    def _get_model(self) -> Model:
        """Return the trained model, with the current values of `sensor` and `locate`."""
        check_is_fitted(self)
        model = self.model_.with_sensor(self.sensor)
        pipeline = model.pipeline
        requested = Pipeline.from_recipe(pipeline.recipe, pipeline.kind, self.locate, None)
        if requested.box:
            return model if requested.box == pipeline.box else model.with_box(requested.box)
        if _get_locate(requested) != _get_locate(pipeline):
            raise InputError(
                f"locate is {self.locate!r}, but the model was trained with "
                f"{_get_locate(pipeline)!r}",
                "Call `fit` again, or set `locate=` to a box or to its previous value.",
            )
        return model

    def _set_model(self, model: Model, notes: list[str]) -> Self:
        for note in notes:
            warnings.warn(note, stacklevel=3)
        self.model_ = model
        self.classes_ = np.array(model.labels)
        return self


def _get_locate(pipeline: Pipeline) -> str | Box | None:
    """Return the value of `locate` that selects the box or the kind of locator of `pipeline`."""
    if pipeline.box or pipeline.locator == pipeline.recipe.locators.get(pipeline.kind):
        return pipeline.box
    return _LOCATOR_NAMES.get(type(pipeline.locator))


def _convert_clips(clips: Iterable[ClipLike]) -> list[Clip]:
    if isinstance(clips, str | os.PathLike) or not isinstance(clips, Iterable):
        raise InputError(
            f"clips is a single {type(clips).__name__}, but must be a list", "Write [clip]."
        )
    return [as_clip(clip) for clip in clips]


def _build_examples(
    clips: Iterable[ClipLike],
    labels: Iterable[Label],
    groups: Iterable[Label] | None,
    grades: Iterable[Label | None] | None,
) -> list[Example]:
    clip_list = _convert_clips(clips)
    label_list = _convert_column("labels", labels, len(clip_list))
    subject_list = _convert_column("groups", groups, len(clip_list))
    grade_list = _convert_column("grades", grades, len(clip_list))
    if None in label_list:
        raise InputError(f"labels[{label_list.index(None)}] is missing", "Pass one label per clip.")
    rows = zip(clip_list, label_list, grade_list, subject_list, strict=True)
    return [
        Example(clip, f"clip {index}", label, grade, subject)
        for index, (clip, label, grade, subject) in enumerate(rows)
    ]


def _convert_column(name: str, column: Iterable[Any] | None, clip_count: int) -> list[Any]:
    """Return one Python value per clip from the argument `name`. NaN becomes None."""
    if column is None:
        return [None] * clip_count
    values = []
    for item in column:
        value = item.item() if isinstance(item, np.generic) else item
        if not isinstance(value, str | int | float | None):
            raise InputError(f"{name} holds {value!r}", "Use text or numbers.")
        is_nan = value != value
        values.append(None if is_nan else value)
    if len(values) != clip_count:
        raise InputError(
            f"{name} has {len(values)} items but clips has {clip_count}", "Pass one per clip."
        )
    return values
