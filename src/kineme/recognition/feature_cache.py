"""The disk cache of clip features, keyed by a digest of everything that they depend on."""

import hashlib
from dataclasses import dataclass
from typing import Self

from kineme.arrays import Array
from kineme.frames.motion import MotionTiming, SceneDiagnostics
from kineme.io.clips import Clip
from kineme.modules.module import Module
from kineme.parts import is_registered
from kineme.recognition.pipeline import ClipFeatures, Pipeline
from kineme.runtime.cache import DiskCache
from kineme.runtime.digest import (
    compute_array_digest,
    compute_source_digest,
    get_library_stamps,
    is_source_unchanged,
)


@dataclass(frozen=True)
class FeatureCache:
    """The cached features of one pipeline.

    Parameters
    ----------
    disk_cache
        The store, in which each entry is a safetensors file.
    pipeline_digest
        A digest of the pipeline's settings and weights, kineme's source and the libraries.
    template_settings
        The recipe's templates as text, or "" if it has none. They are not part of the key, so that
        prediction, which needs none, can use the entries of training.
    """

    disk_cache: DiskCache
    pipeline_digest: str
    template_settings: str

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline) -> Self | None:
        """Open the cache for `pipeline`.

        Returns
        -------
        cache
            None if caching is disabled, the pipeline has a custom component, or kineme's source
            was edited after it was imported.
        """
        # Custom code may depend on any other code or file, which no digest covers.
        if not has_only_bundled_parts(pipeline):
            return None
        disk_cache = DiskCache.open_default()
        if disk_cache is None or not is_source_unchanged():
            return None
        templates = dict(pipeline.recipe.templates)
        return cls(
            disk_cache, _compute_pipeline_digest(pipeline), repr(templates) if templates else ""
        )

    def get_features(self, clip: Clip, recording_id: str) -> ClipFeatures | None:
        """Return the cached features of a clip, or None on a miss.

        Parameters
        ----------
        clip
            A clip for which `is_cacheable` holds.
        recording_id
            The digest of its recording.
        """
        entry = self.disk_cache.get_entry(self._compute_key(clip, recording_id))
        if entry is None:
            return None
        header, arrays = entry
        if not self.template_settings:
            header["templates"] = []
        elif header["template_settings"] != self.template_settings:
            return None
        descriptors, templates = (
            {name: arrays[f"{group}.{name}"] for name in header[group]}
            for group in ("descriptors", "templates")
        )
        scene = SceneDiagnostics(
            change_count=header["change_count"],
            timing=MotionTiming(*header["timing"]),
            warnings=tuple(header["warnings"]),
        )
        event_extent = tuple(header["event_extent"]) if header["event_extent"] else None
        return ClipFeatures(
            descriptors,
            scene,
            recording_id,
            tuple(header["frame_size"]),
            event_extent,
            templates,
            header["tracked_fraction"],
        )

    def put_features(self, clip: Clip, features: ClipFeatures) -> None:
        """Store the `features` of `clip`, for which `is_cacheable` holds. A failure is ignored."""
        header = {
            "change_count": features.scene.change_count,
            "timing": features.scene.timing,
            "warnings": features.scene.warnings,
            "frame_size": features.frame_size,
            "event_extent": features.event_extent,
            "tracked_fraction": features.tracked_fraction,
            "descriptors": list(features.descriptors),
            "templates": list(features.templates),
            "template_settings": self.template_settings,
        }
        arrays = {f"descriptors.{name}": values for name, values in features.descriptors.items()}
        arrays |= {f"templates.{name}": values for name, values in features.templates.items()}
        key = self._compute_key(clip, features.recording_id)
        self.disk_cache.put_entry(key, header, arrays)

    def _compute_key(self, clip: Clip, recording_id: str) -> str:
        key_parts = [self.pipeline_digest, recording_id, clip.get_settings()]
        return hashlib.sha256(repr(key_parts).encode()).hexdigest()


def has_only_bundled_parts(pipeline: Pipeline) -> bool:
    """Return whether every part of `pipeline` that computes features is one of kineme's own."""
    recipe = pipeline.recipe
    parts: list[object] = [pipeline.locator, recipe.alignment, *recipe.descriptors.values()]
    parts += recipe.templates.values()
    # An unregistered part may return what no model file may hold, such as a clip's frames.
    return all(map(_is_kineme_type, [*parts, *recipe.modules.values()])) and all(
        map(is_registered, parts)
    )


def is_cacheable(clip: Clip) -> bool:
    """Return whether the features of `clip` depend only on the content of its file or directory."""
    return _is_kineme_type(clip) and clip.is_self_contained


def _is_kineme_type(instance: object) -> bool:
    return type(instance).__module__.startswith("kineme.")


def _compute_pipeline_digest(pipeline: Pipeline) -> str:
    """Hash all that features depend on. That excludes the adapter, name and templates."""
    recipe = pipeline.recipe
    settings = vars(pipeline) | {
        "kind": str(pipeline.kind),
        "recipe": [recipe.alignment, dict(recipe.descriptors)],
        "preprocessing": [recipe.stabilize, recipe.tracking],
        "modules": [module.settings for module in recipe.modules.values()],
    }
    text = repr([compute_source_digest(), get_library_stamps(), settings])
    return compute_array_digest(text, _get_weights(pipeline))


def _get_weights(pipeline: Pipeline) -> dict[str, Array]:
    """Return the weights of the pipeline's modules. The source fixes those of the networks."""
    return {
        f"module.{module_name}.{name}": array
        for module_name, module in pipeline.recipe.modules.items()
        for name, array in _get_module_weights(module).items()
    }


def _get_module_weights(module: Module) -> dict[str, Array]:
    """Return the weights as they are in memory, whatever precision a file stores them in."""
    readouts = {f"readout.{name}": weights for name, weights in module.readouts.items()}
    return {"input": module.input_weights, "recurrent": module.recurrent_weights, **readouts}
