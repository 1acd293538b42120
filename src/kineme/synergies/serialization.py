"""The file format of a `SynergyFit`, as specified in docs/files.md.

Format 2 only adds keys to format 1, so one reader serves both. The tables below map field names to
stored keys: a field may be renamed, but a key never changes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kineme.io.archive import read_archive, write_archive
from kineme.synergies.bootstrap import ModuleIntervals
from kineme.synergies.decoding import Decoding
from kineme.synergies.envelopes import TensorCoordinates
from kineme.synergies.model_protocol import Decomposition
from kineme.synergies.rank import RankCurve, RankThresholds
from kineme.synergies.result import ARCHIVE_KIND, FitSettings, SynergyFit

_FORMAT_VERSION = 2


def _map_keys(*keys: str, **key_by_field: str) -> dict[str, str]:
    """Map each of `keys` to itself, and each renamed field to its key."""
    return {**{key: key for key in keys}, **key_by_field}


_FIT_KEYS = _map_keys(
    "model", "rank", "r2", "vaf", "r2_about_muscle_means", "converged", "agreement", "notes"
)
_FIT_ARRAYS = _map_keys("channel_scales", muscle_vafs="vaf_by_muscle")
_DECOMPOSITION_ARRAYS = _map_keys("spatial", "temporal", "spatiotemporal", "coefficients", "delays")
_LABEL_KEYS = _map_keys("muscles", "trials", "conditions", "time")
_CURVE_KEYS = _map_keys(
    "rule", "ranks", "r2", "vaf", "held_out_r2", "chance_r2", "min_muscle_vaf", "choices"
)
_DECODING_KEYS = _map_keys("model", "rank", "conditions", "confusion", "ranks", "accuracies")
_INTERVAL_KEYS = _map_keys("unit", resample_count="resamples")
_SETTINGS_KEYS = _map_keys("version", "starts", "seed", "non_negative")
_THRESHOLD_KEYS = _map_keys("vaf", "muscle_vaf", "vaf_gain", "r2")
_INTERVAL_SUFFIX = "_interval"


def write_fit(path: Path, fit: SynergyFit) -> None:
    """Write `fit` to `path` atomically, replacing any existing file."""
    header = _get_fields(fit, _FIT_KEYS) | {
        "parameters": fit.parameters,
        "labels": {
            key: axis.tolist() for key, axis in _get_fields(fit.labels, _LABEL_KEYS).items()
        },
        "curve": fit.curve and _get_fields(fit.curve, _CURVE_KEYS),
        "decoding": fit.decoding and _get_fields(fit.decoding, _DECODING_KEYS),
        "intervals": fit.intervals and _get_fields(fit.intervals, _INTERVAL_KEYS),
        "settings": fit.settings
        and _get_fields(fit.settings, _SETTINGS_KEYS)
        | _get_fields(fit.settings.thresholds, _THRESHOLD_KEYS),
    }
    arrays = _get_fields(fit, _FIT_ARRAYS) | _get_fields(fit.decomposition, _DECOMPOSITION_ARRAYS)
    for kind, bounds in (fit.intervals.bounds if fit.intervals else {}).items():
        arrays[_DECOMPOSITION_ARRAYS[kind] + _INTERVAL_SUFFIX] = bounds
    arrays = {key: array for key, array in arrays.items() if array is not None}
    write_archive(path, ARCHIVE_KIND, _FORMAT_VERSION, header, arrays)


def read_fit(path: Path) -> SynergyFit:
    """Read the fit at `path`. See `SynergyFit.load`."""
    header, arrays = read_archive(path, ARCHIVE_KIND, _FORMAT_VERSION)
    labels = TensorCoordinates(
        **{name: np.array(header["labels"][key]) for name, key in _LABEL_KEYS.items()}
    )
    fields = _restore_fields(header, _FIT_KEYS) | _restore_fields(arrays, _FIT_ARRAYS)
    parameters = _restore_fields(arrays, _DECOMPOSITION_ARRAYS)
    if "delays" in parameters:
        parameters["sample_count"] = len(labels.time)
    if stored := header["curve"]:
        fields["curve"] = RankCurve(**_restore_fields(stored, _CURVE_KEYS))
    if stored := header.get("decoding"):
        fields["decoding"] = Decoding(**_restore_fields(stored, _DECODING_KEYS))
    if stored := header.get("intervals"):
        keys = {kind: key + _INTERVAL_SUFFIX for kind, key in _DECOMPOSITION_ARRAYS.items()}
        bounds = _restore_fields(arrays, keys)
        fields["intervals"] = ModuleIntervals(bounds, **_restore_fields(stored, _INTERVAL_KEYS))
    if stored := header.get("settings"):
        thresholds = RankThresholds(**_restore_fields(stored, _THRESHOLD_KEYS))
        settings = _restore_fields(stored, _SETTINGS_KEYS)
        fields["settings"] = FitSettings(thresholds=thresholds, **settings)
    return SynergyFit(decomposition=Decomposition(**parameters), labels=labels, **fields)


def _get_fields(instance: object, key_by_field: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `instance`, by stored key."""
    return {key: getattr(instance, name) for name, key in key_by_field.items()}


def _restore_fields(stored: Mapping[str, Any], key_by_field: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that `stored` has, by field name."""
    return {
        name: _restore_tuples(stored[key]) for name, key in key_by_field.items() if key in stored
    }


def _restore_tuples(value: Any) -> Any:
    """Convert the lists of a JSON value back to tuples, recursively."""
    if isinstance(value, dict):
        return {key: _restore_tuples(item) for key, item in value.items()}
    return tuple(map(_restore_tuples, value)) if isinstance(value, list) else value
