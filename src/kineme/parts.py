"""The registry of recipe components, and the mapping between fields and their keys in files."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from kineme.errors import InputError

ClassType = TypeVar("ClassType", bound=type)
Instance = TypeVar("Instance")

_PART_CLASSES: dict[str, type] = {}
_STORED_KEYS: dict[type, dict[str, str]] = {}


def stored_keys(**key_by_field: str) -> Callable[[ClassType], ClassType]:
    """Declare the key under which each field of a dataclass or named tuple is stored.

    A field may then be renamed without a change of file format. A released key never changes.

    Parameters
    ----------
    **key_by_field
        The stored key of every field.

    Raises
    ------
    TypeError
        If `key_by_field` does not name exactly the fields of the class.

    Examples
    --------
    >>> @stored_keys(min_count="least")
    ... @dataclasses.dataclass
    ... class Threshold:
    ...     min_count: int
    >>> encode_fields(Threshold(3))
    {'least': 3}
    >>> decode_fields(Threshold, {"least": 3}).min_count
    3
    """

    def register_keys(cls: ClassType) -> ClassType:
        field_names = _get_field_names(cls)
        if set(field_names) != set(key_by_field):
            raise TypeError(
                f"stored_keys names {list(key_by_field)} but {cls.__name__} has {field_names}."
            )
        _STORED_KEYS[cls] = {name: key_by_field[name] for name in field_names}
        return cls

    return register_keys


def encode_fields(instance: object) -> dict[str, Any]:
    """Return the field values of `instance` by stored key. Nested values are not converted.

    Parameters
    ----------
    instance
        A dataclass or named tuple. Without `stored_keys`, its field names are the keys.
    """
    return {key: getattr(instance, name) for name, key in _get_keys(type(instance)).items()}


def decode_fields(cls: type[Instance], values: Mapping[str, Any]) -> Instance:
    """Build an instance from the output of `encode_fields`.

    Parameters
    ----------
    cls
        A dataclass or named tuple.
    values
        Field values by stored key. A field that is absent takes its default.

    Raises
    ------
    InputError
        If `values` has a key that `cls` does not declare.
    """
    field_by_key = {key: name for name, key in _get_keys(cls).items()}
    if unknown_keys := sorted(values.keys() - field_by_key.keys()):
        raise InputError(
            f"has the setting {unknown_keys[0]!r}, which {cls.__name__} does not define",
            "Upgrade kineme, or the package that defines this class.",
        )
    return cls(**{field_by_key[key]: value for key, value in values.items()})


def part(name: str) -> Callable[[ClassType], ClassType]:
    """Register a dataclass of JSON values as a locator, alignment, descriptor or adapter.

    Parameters
    ----------
    name
        The name in model files, which also store every field. A released name keeps its meaning.

    Raises
    ------
    ValueError
        If `name` is registered for a different class.
    """

    def register_class(cls: ClassType) -> ClassType:
        registered_name = _PART_CLASSES.get(name, cls).__qualname__
        if registered_name != cls.__qualname__:
            raise ValueError(f"The part name {name!r} is already registered to {registered_name}.")
        _PART_CLASSES[name] = cls
        cls.registered_as = name  # type: ignore[attr-defined]
        return cls

    return register_class


def is_registered(instance: object) -> bool:
    """Return whether the class of `instance` itself, not only a base, is decorated with `part`."""
    return "registered_as" in vars(type(instance))


def to_json(instance: Any) -> dict[str, Any]:
    """Return the registered name and the settings of the component `instance`, as JSON values.

    Raises
    ------
    InputError
        If the class of `instance` is not registered.
    """
    if not is_registered(instance):
        cause = f"{type(instance).__name__} is not registered, so it cannot be saved"
        raise InputError(cause, 'Decorate it with @kineme.parts.part("a-name").')
    keys = _get_keys(type(instance))
    settings = {keys[name]: value for name, value in dataclasses.asdict(instance).items()}
    return {"part": instance.registered_as, "settings": settings}


def from_json(encoded: Mapping[str, Any]) -> Any:
    """Build a component from `encoded`, the output of `to_json`. Lists become tuples.

    Raises
    ------
    InputError
        If the part name is not registered, or a setting is unknown.
    """
    if encoded["part"] not in _PART_CLASSES:
        cause = f"uses the part {encoded['part']!r}, which is not registered"
        raise InputError(cause, "Import the code that defines it first, or upgrade kineme.")
    settings = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in encoded["settings"].items()
    }
    return decode_fields(_PART_CLASSES[encoded["part"]], settings)


def _get_keys(cls: type) -> dict[str, str]:
    """Return the stored key of each field, in field order."""
    return _STORED_KEYS.get(cls) or {name: name for name in _get_field_names(cls)}


def _get_field_names(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields)
