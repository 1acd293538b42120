from dataclasses import dataclass

import pytest

from kineme import InputError
from kineme.parts import from_json, part, stored_keys, to_json


@part("test-threshold")
@stored_keys(min_count="least", bounds="bounds")
@dataclass(frozen=True)
class Threshold:
    min_count: int = 1
    bounds: tuple = (0, 1)


def test_part_is_stored_under_declared_keys():
    assert to_json(Threshold(3))["settings"] == {"least": 3, "bounds": (0, 1)}
    encoded = {"part": "test-threshold", "settings": {"least": 3, "bounds": [2, 5]}}
    assert from_json(encoded) == Threshold(3, (2, 5))


def test_unknown_setting_is_named_in_error():
    with pytest.raises(InputError, match="'min_count'"):
        from_json({"part": "test-threshold", "settings": {"min_count": 3}})


def test_stored_keys_must_cover_every_field():
    with pytest.raises(TypeError, match="bounds"):
        stored_keys(min_count="least")(Threshold)
