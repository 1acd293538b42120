"""The open-set score of a segment: evidence that it shows a trained class and no other movement.

A stream offers many more unknown segments than a set of cut clips does, so the adapter's margin is
fused with further scores. They come from what every stored model has. The constants were chosen on
the development data.
"""

import numpy as np

from kineme.arrays import Floats
from kineme.recognition.adapters.base import ClassifierOutput, compute_squared_distances
from kineme.recognition.adapters.ridge import KernelRidge, compute_kernel
from kineme.recognition.model import Model

_MAX_REFERENCE_COUNT = 600
"""A larger model is represented by an even sample of its clips."""
_NOISE_VARIANCE = 0.02
_TYPICAL_VARIANCE, _MIN_VARIANCE, _VARIANCE_WEIGHT = 0.35, 0.1, 0.12
"""The variance that adds nothing, that below which it adds no more, and the score per log ratio."""
_TYPICAL_AGREEMENT, _AGREEMENT_WEIGHT = 0.8, 0.3
"""The fraction of descriptors that choose the predicted class, and the score per unit of it."""
_VIEW_INVARIANT_WEIGHTS = {"posture": 0.2} | dict.fromkeys(
    ("joint coordination", "moving joints", "range of motion", "joint sequence"), 0.25
)
_MAX_VIEW_INVARIANT_DISTANCE = 0.95
"""Other people's squats, from any side, are mostly nearer than this, and other movements not."""


class OpenSetScorer:
    """Adds the descriptors' agreement and a Gaussian process's variance to the adapter's margin.

    That holds for a `KernelRidge` on motion. If the model tracks the subject, a movement of the
    whole body may instead be known by its joint angles alone. The other descriptors depend on the
    viewpoint, and clips from one viewpoint cannot teach the adapter to discount them.

    Parameters
    ----------
    model
        The trained model.
    """

    def __init__(self, model: Model) -> None:
        recipe, self._state = model.pipeline.recipe, model.adapter_state
        self._precision: Floats | None = None
        indices, names = model.reference_indices, list(model.training_set.descriptors)
        self._reference_classes = model.training_set.get_class_indices(model.classes)[indices]
        self._view_invariant_weights = None
        if _VIEW_INVARIANT_WEIGHTS.keys() <= set(names):
            self._view_invariant_weights = np.array(
                [_VIEW_INVARIANT_WEIGHTS.get(n, 0) for n in names]
            )
        if recipe.tracking is None and isinstance(recipe.adapter, KernelRidge):
            self._columns = slice(None, None, -(-len(indices) // _MAX_REFERENCE_COUNT))
            descriptors = model.training_set.descriptors.items()
            references = {name: values[indices[self._columns]] for name, values in descriptors}
            kernel = compute_kernel(self._state, compute_squared_distances(references, references))
            self._precision = np.linalg.inv(kernel + _NOISE_VARIANCE * np.eye(len(kernel)))

    def compute_score(
        self, output: ClassifierOutput, distances: Floats, *, is_whole_body: bool
    ) -> float:
        """Return a score on the scale of `acceptance_margin`.

        Parameters
        ----------
        output
            The adapter's output for one segment.
        distances
            The result of `Model.compute_distances` for it.
        is_whole_body
            Whether the predicted class moves mainly the legs and the trunk.
        """
        score = float(output.acceptance_margin[0] + output.threshold_tolerance)
        class_index = output.probabilities[0].argmax()
        if is_whole_body and self._view_invariant_weights is not None:
            class_distances = distances[:, 0, self._reference_classes == class_index]
            distance = (self._view_invariant_weights @ class_distances).min(initial=np.inf)
            score = max(score, float(_MAX_VIEW_INVARIANT_DISTANCE - distance))
        if self._precision is None:
            return score
        kernel = compute_kernel(self._state, distances[..., self._columns])[0]
        variance = max(_MIN_VARIANCE, 1 - kernel @ self._precision @ kernel)
        score += _VARIANCE_WEIGHT * np.log(_TYPICAL_VARIANCE / variance)
        if output.probabilities.shape[1] > 1:
            choices = output.descriptor_probabilities[:, 0].argmax(axis=1)
            agreement = np.mean(choices == class_index)
            score += _AGREEMENT_WEIGHT * (agreement - _TYPICAL_AGREEMENT)
        return float(score)
