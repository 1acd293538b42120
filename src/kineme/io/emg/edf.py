"""EDF, EDF+ and BDF files, with their annotations as events. Patient fields are never read."""

import threading
import warnings
from pathlib import Path

from kineme.errors import InputError, make_missing_extra_error
from kineme.io.emg.signals import Channel, Emg, Event, make_corrupt_emg_error

# The file header, and each signal's header, has this size. The slices are fields of the former.
_HEADER_BYTES = 256
_HEADER_SIZE_FIELD, _CONTINUITY_FIELD = slice(184, 192), slice(196, 197)
_SIGNAL_COUNT_FIELD = slice(252, 256)
_BDF_FIRST_BYTE = 0xFF

# `catch_warnings` is process-wide, so a concurrent read could receive this file's warnings.
_WARNINGS_LOCK = threading.Lock()


def read_edf(path: Path) -> Emg:
    """Read every signal and annotation of the EDF or BDF file at `path`.

    Raises
    ------
    InputError
        If the file is corrupt or discontinuous, or the extra `lab` is missing.
    """
    try:
        import edfio
    except ImportError as error:
        raise make_missing_extra_error("lab", "reading EDF or BDF") from error
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    _validate_header(header, path)
    is_bdf = header[0] == _BDF_FIRST_BYTE
    try:
        with _WARNINGS_LOCK, warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            edf = (edfio.read_bdf if is_bdf else edfio.read_edf)(path, header_encoding="latin-1")
            channels = tuple(
                Channel(
                    signal.label,
                    signal.data,
                    signal.sampling_frequency,
                    signal.physical_dimension,
                    device=signal.transducer_type,
                )
                for signal in edf.signals
            )
            events = [Event(annotation.onset, annotation.text) for annotation in edf.annotations]
            is_continuous = header[_CONTINUITY_FIELD] != b"D" or edf.is_continuous
    except Exception as error:  # edfio raises many exception types on a corrupt file.
        raise make_corrupt_emg_error(path, "EDF or BDF", type(error).__name__) from error
    if not is_continuous:
        raise InputError("has pauses (EDF+D)", "Export each segment as a separate file.", path)
    notes = tuple(dict.fromkeys(str(warning.message) for warning in caught_warnings))
    return Emg(channels, tuple(sorted(events)), "BDF" if is_bdf else "EDF", notes)


def _validate_header(header: bytes, path: Path) -> None:
    """Reject a misaligned header, which edfio would misread or quote in an error message."""
    size, signal_count = header[_HEADER_SIZE_FIELD].strip(), header[_SIGNAL_COUNT_FIELD].strip()
    is_numeric = size.isdigit() and signal_count.isdigit()
    if not is_numeric or int(size) != _HEADER_BYTES * (int(signal_count) + 1):
        detail = "the size of its header does not match its signals"
        raise make_corrupt_emg_error(path, "EDF or BDF", detail)
