"""Reading and writing model files, in formats 1 to 3.

A file holds every setting and weight on which its predictions depend, so they do not change with
kineme's defaults. The header keys and array names in this module are released and never change.
"""

from pathlib import Path
from typing import Any

import numpy as np

from kineme.arrays import Array
from kineme.errors import attach_error_source
from kineme.io.archive import read_archive, write_archive
from kineme.io.recordings import Box, RecordingKind
from kineme.modules.module import Module, select_by_prefix
from kineme.parts import decode_fields, encode_fields, from_json, to_json
from kineme.recognition.labels import ClassLabel
from kineme.recognition.model import Model
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION, PAPER, DescriptorPrior, Recipe
from kineme.recognition.training_set import TrainingRecord, TrainingSet

MODEL_FORMAT = 3
"""Format 2 added inducing points. Format 3 adds tracking, stabilization and keyed subject codes."""

_RECORDS_KEY = "lessons"
_FEATURES_PREFIX = "taught"
_FLOAT16_BOUND = 6e4
"""Just below the largest float16, so that the trial conversion cannot overflow."""


def save_model(model: Model, path: Path) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    model
        The model to save.
    path
        The file to write. An existing file is replaced.

    Raises
    ------
    InputError
        If a component of the recipe is not registered with `kineme.parts.part`.
    """
    pipeline, recipe = model.pipeline, model.pipeline.recipe
    training_set = model.training_set.with_keyed_codes()
    header: dict[str, Any] = {
        "recipe": recipe.name,
        "kind": pipeline.kind,
        "box": pipeline.box,
        "box_within": pipeline.box_frame_size,
        "sensor": pipeline.sensor,
        "locator": to_json(pipeline.locator),
        "alignment": to_json(recipe.alignment),
        "descriptors": [[name, to_json(part)] for name, part in recipe.descriptors.items()],
        "adapter": to_json(recipe.adapter),
        "modules": {name: module.settings for name, module in recipe.modules.items()},
        "classes": model.classes,
        _RECORDS_KEY: [encode_fields(record) for record in training_set.records],
        "seed": model.seed,
        "locators": {kind: to_json(part) for kind, part in recipe.locators.items()},
        "priors": {name: encode_fields(prior) for name, prior in recipe.priors.items()},
        "stabilize": recipe.stabilize,
        "tracking": to_json(recipe.tracking) if recipe.tracking else None,
        "templates": [[name, to_json(part)] for name, part in recipe.templates.items()],
        "subject_keys": training_set.subject_key_ids,
    }
    features = {
        name: _downcast_losslessly(values) for name, values in training_set.descriptors.items()
    }
    arrays_by_prefix: dict[str, dict[str, Array]] = {
        _FEATURES_PREFIX: features,
        "template": training_set.templates,
        "adapter": model.adapter_state,
        **{f"module.{name}": module.to_arrays() for name, module in recipe.modules.items()},
    }
    arrays = {
        f"{prefix}.{name}": array
        for prefix, named_arrays in arrays_by_prefix.items()
        for name, array in named_arrays.items()
    }
    write_archive(path, "model", MODEL_FORMAT, header, arrays)


def load_model(path: Path) -> Model:
    """Read the model file at `path`.

    Raises
    ------
    InputError
        If the file is not a model, is corrupt, has a newer format, or uses an unregistered part.
    """
    header, arrays = read_archive(path, "model", MODEL_FORMAT)
    with attach_error_source(path):
        pipeline = _decode_pipeline(header, arrays)
        records = [_decode_record(values) for values in header[_RECORDS_KEY]]
    features = {name: arrays[f"{_FEATURES_PREFIX}.{name}"] for name in pipeline.recipe.descriptors}
    return Model(
        pipeline=pipeline,
        training_set=TrainingSet(
            records,
            features,
            select_by_prefix("template", arrays),
            tuple(header.get("subject_keys", ())),
        ),
        classes=[ClassLabel(label, grade) for label, grade in header["classes"]],
        adapter_state=select_by_prefix("adapter", arrays),
        seed=header["seed"],
    )


def _decode_pipeline(header: dict[str, Any], arrays: dict[str, Array]) -> Pipeline:
    kind, locator = RecordingKind(header["kind"]), from_json(header["locator"])
    if "locators" in header:
        locators = {name: from_json(part) for name, part in header["locators"].items()}
    else:
        # Formats 1 and 2 hold only the selected locator, and their "default" is now "motion".
        recipes = {"default": MOTION, "paper": PAPER}
        locators = dict(recipes[header["recipe"]].locators) if header["recipe"] in recipes else {}
    recipe = Recipe(
        name=header["recipe"],
        locators={kind: locator, **locators},
        alignment=from_json(header["alignment"]),
        descriptors={name: from_json(part) for name, part in header["descriptors"]},
        adapter=from_json(header["adapter"]),
        modules={
            name: Module.from_arrays(select_by_prefix(f"module.{name}", arrays), settings)
            for name, settings in header["modules"].items()
        },
        priors={
            name: decode_fields(DescriptorPrior, values)
            for name, values in header.get("priors", {}).items()
        },
        stabilize=header.get("stabilize", False),
        tracking=from_json(header["tracking"]) if header.get("tracking") else None,
        templates={name: from_json(part) for name, part in header.get("templates", ())},
    )
    return Pipeline(
        recipe,
        kind,
        locator,
        box=Box(*header["box"]) if header["box"] else None,
        sensor=_decode_size(header["sensor"]),
        box_frame_size=_decode_size(header["box_within"]),
    )


def _decode_size(size: list[int] | None) -> tuple[int, int] | None:
    return (size[0], size[1]) if size else None


def _decode_record(values: dict[str, Any]) -> TrainingRecord:
    record = decode_fields(TrainingRecord, values)
    return record._replace(target_class=ClassLabel(*record.target_class))  # JSON gives a list.


def _downcast_losslessly(values: Array) -> Array:
    """Return `values` as float16 if that represents them exactly, and unchanged otherwise."""
    if values.dtype == np.float16:
        return values
    half_values = values.clip(-_FLOAT16_BOUND, _FLOAT16_BOUND).astype(np.float16)
    return half_values if np.array_equal(half_values, values) else values
