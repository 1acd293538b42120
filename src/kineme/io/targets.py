"""The target position of each movement condition: its labelled array, and its table."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import split_unit, split_words
from kineme.io.envelope_table import drop_summary_rows
from kineme.io.table import Table, read_table, write_table

# The columns of a table of targets, in lower case and without punctuation.
_CARTESIAN_NAME = re.compile(r"(?:target|pos|position|coord)?([xyz]|x\d+)(?:pos|position|[cm]?m)?")
_BOOKKEEPING_NAME = re.compile(
    r"(n|num|number|no|nr|of|count|total|id|index|idx|order|code|trials?|reps?|repeats?|repetitions?"
    r"|samples?|targets?|conditions?|subjects?|sessions?|blocks?|row|unnamed|\d)+"
)


def label_targets(
    positions: Floats, conditions: Sequence[str], coordinates: Sequence[str] | None = None
) -> xr.DataArray:
    """Wrap target positions in a labelled array.

    Parameters
    ----------
    positions
        Shape (condition, coordinate), in any unit.
    conditions
        One label per target.
    coordinates
        One name per coordinate. By default x, y, z, x4, x5 and so on.
    """
    if coordinates is None:
        coordinates = [
            "xyz"[index] if index < 3 else f"x{index + 1}" for index in range(positions.shape[1])
        ]
    coords = {"condition": list(conditions), "coordinate": list(coordinates)}
    return xr.DataArray(positions, coords, tuple(coords), name="target")


def read_targets(path: str | PathLike[str], coordinates: Sequence[str] = ()) -> xr.DataArray:
    """Read the target position of each condition.

    Parameters
    ----------
    path
        A table with `condition` and one column per coordinate. Remarks, counts, identifiers and
        rows such as Total are left out.
    coordinates
        The columns that are coordinates. It is needed if a numeric column stands beside x and y.

    Returns
    -------
    Shape (condition, coordinate). Coordinates named x, y and z are in that order.
    """
    table = read_table(Path(path), ["condition"], standard_names=["condition"])
    table, notes = drop_summary_rows(table, "condition")
    coordinates, left_out = _select_coordinates(table, coordinates)
    if left_out:
        listing = "; ".join(f"{name} ({reason})" for name, reason in left_out.items())
        notes.append(f"The targets' coordinates are {', '.join(coordinates)}. Left out: {listing}.")
    conditions = table.get_strings("condition")
    positions = np.column_stack([table.parse_numbers(name) for name in coordinates])
    seen_conditions = set()
    for row, condition in enumerate(conditions):
        if not condition or not np.isfinite(positions[row]).all():
            cause = "lacks its condition or a coordinate"
            raise table.make_row_error(row, cause, "Fill in every cell.")
        if condition in seen_conditions:
            cause = f"repeats condition {condition!r}"
            raise table.make_row_error(row, cause, "Give it one target.")
        seen_conditions.add(condition)
    targets = label_targets(positions, conditions, coordinates)
    targets.encoding.update(source=str(path), notes=(*table.notes, *notes), left_out=left_out)
    return targets


def write_targets(path: str | PathLike[str], targets: xr.DataArray) -> None:
    """Write `targets`, of shape (condition, coordinate), to `path` for `read_targets`."""
    rows = zip(targets["condition"].values.tolist(), targets.values.tolist(), strict=True)
    header = ["condition", *targets["coordinate"].values.tolist()]
    write_table(Path(path), header, ([condition, *position] for condition, position in rows))


def _select_coordinates(
    table: Table, requested_names: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the coordinate columns, and the reason for leaving out each other column."""
    names = [name for name in table.columns if name.casefold() != "condition"]
    if requested_names:
        for name in requested_names:
            if name not in table:
                raise InputError(
                    f"has no column {name!r}", f"Choose from: {', '.join(names)}.", table.path
                )
        requested_keys = {name.casefold() for name in requested_names}
        return list(requested_names), {
            name: "not asked for" for name in names if name.casefold() not in requested_keys
        }
    left_out, axis_by_name = {}, {}
    for name in names:
        key = "".join(split_words(split_unit(name)[0])) or "number"
        if table.is_text_column(name) or not any(table.get_strings(name)):
            left_out[name] = "text"
        elif match := _CARTESIAN_NAME.fullmatch(key):
            axis_by_name[name] = match[1]
        elif _BOOKKEEPING_NAME.fullmatch(key):
            left_out[name] = "a count or an identifier"
    coordinates = [name for name in names if name not in left_out]
    if not coordinates:
        raise InputError(
            "has no coordinates", "Add one column per coordinate, such as x.", table.path
        )
    if len(axis_by_name) > 1:
        for name in coordinates:
            if name not in axis_by_name:
                cause = f"it is unclear whether column {name!r} is a coordinate too"
                raise InputError(cause, "Name each coordinate with `coordinates=`.", table.path)
        units = {table.get_unit(name) for name in coordinates} - {""}
        if len(units) > 1:
            cause = f"its coordinates have different units: {', '.join(sorted(units))}"
            raise InputError(cause, "Convert them to one unit.", table.path)
        coordinates.sort(key=lambda name: (len(axis_by_name[name]), axis_by_name[name]))
    return coordinates, left_out
