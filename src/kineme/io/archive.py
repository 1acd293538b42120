"""The container of every file that kineme stores: safetensors arrays with a JSON header.

The safetensors metadata has one key, "kineme". Its value is a JSON object with the `kind` of file,
its format `version`, the `header` as JSON text, and a `sha256` checksum of header and arrays.
Nothing is pickled, so reading a file never runs code.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from kineme.arrays import Array
from kineme.errors import InputError
from kineme.io.files import validate_input_file, write_atomically
from kineme.runtime.digest import compute_array_digest

_METADATA_KEY = "kineme"


def write_archive(
    path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write an archive atomically.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    kind
        The type of content, such as "model" or "module".
    version
        The format version of that kind.
    header
        JSON values.
    arrays
        Numeric arrays, by name.
    """
    header_text = json.dumps(header, sort_keys=True)
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {
        "kind": kind,
        "version": version,
        "sha256": compute_array_digest(header_text, contiguous),
        "header": header_text,
    }
    with write_atomically(path) as temporary_path:
        file_mode = temporary_path.stat().st_mode
        try:
            # Serializing to bytes first would hold two more copies of the arrays in memory.
            safetensors.numpy.save_file(
                contiguous, temporary_path, {_METADATA_KEY: json.dumps(metadata)}
            )
        except safetensors.SafetensorError as error:
            raise OSError(None, str(error).rpartition("I/O error: ")[2]) from error
        temporary_path.chmod(file_mode)  # safetensors replaces the file with one of mode 0600.


def read_archive(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read an archive, and verify its checksum.

    Parameters
    ----------
    path
        The input file.
    kind
        The expected type of content, such as "model" or "module".
    version
        The newest format version that the caller can read.

    Returns
    -------
    The header, and the arrays by name.

    Raises
    ------
    InputError
        If the file is corrupt, has another kind, or has a format newer than `version`.
    """
    validate_input_file(path)
    corrupt_file_error = InputError(
        f"is damaged, or is not a kineme {kind} file", "Restore a copy, or create it again.", path
    )
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            metadata = json.loads(file.metadata()[_METADATA_KEY])
            stored_kind, stored_version = metadata["kind"], int(metadata["version"])
            header_text, checksum = str(metadata["header"]), metadata["sha256"]
            arrays = file.get_tensors()
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise corrupt_file_error from error
    if stored_kind != kind:
        raise InputError(f"is a {stored_kind} file", f"Give a {kind} file.", path)
    if stored_version > version:
        cause = f"has format {stored_version}, and this kineme reads up to format {version}"
        raise InputError(cause, "Upgrade kineme.", path)
    if checksum != compute_array_digest(header_text, arrays):
        raise corrupt_file_error
    return json.loads(header_text), arrays
