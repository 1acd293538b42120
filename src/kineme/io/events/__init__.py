"""Readers for event camera files. Each reader is imported on first use."""

import errno
import importlib
import sys
from pathlib import Path
from typing import Any

from kineme.errors import InputError
from kineme.io.files import validate_input_file
from kineme.io.formats import EventFormat, detect_event_format
from kineme.io.limits import MAX_EVENT_FILE_BYTES, make_out_of_memory_error
from kineme.io.recordings import Events

# For the formats of cameras, the submodule and the generator `(path, batch_bytes) -> batches`.
CAMERA_READERS = {
    EventFormat.AEDAT2: ("aedat", "iter_aedat2"),
    EventFormat.AEDAT3: ("aedat", "iter_aedat3"),
    EventFormat.AEDAT4: ("aedat", "iter_aedat4"),
    EventFormat.PROPHESEE_DAT: ("prophesee", "iter_dat"),
    EventFormat.PROPHESEE_RAW: ("prophesee", "iter_raw"),
}
# For the other formats, the submodule and the function that reads a whole file.
_FILE_READERS = {
    EventFormat.EVENT_STREAM: ("aedat", "read_event_stream"),
    EventFormat.N_MNIST: ("nmnist", "read_nmnist"),
    EventFormat.HDF5: ("tabular", "read_hdf5_events"),
    EventFormat.NUMPY: ("tabular", "read_numpy_events"),
    EventFormat.TEXT: ("text", "read_text_events"),
}


def read_events(path: Path) -> Events:
    """Read a whole event file.

    Parameters
    ----------
    path
        A file in any `EventFormat`. A file of unrecognized format is parsed as text.

    Raises
    ------
    InputError
        If the file is missing, corrupt, over a size limit or too large for the free memory, or its
        format needs an extra that is not installed.
    """
    validate_input_file(path, MAX_EVENT_FILE_BYTES)
    event_format = detect_event_format(path) or EventFormat.TEXT
    read_format = import_reader(*(CAMERA_READERS | _FILE_READERS)[event_format])
    try:
        if event_format in CAMERA_READERS:
            events: Events | None = next(read_format(path, sys.maxsize), None)
        else:
            events = read_format(path)
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise make_out_of_memory_error() from error
    if events is None:
        raise InputError("contains no events", "Record or export it again.")
    return events


def import_reader(module_name: str, function_name: str) -> Any:
    """Return the function `function_name` of the submodule `module_name`."""
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), function_name)
