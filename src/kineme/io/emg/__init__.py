"""Raw EMG in the file formats of lab equipment. Each format's reader is imported on first use."""

from kineme.io.emg.reader import is_emg_file, read_emg, read_emg_trials
from kineme.io.emg.signals import Channel, Emg, Event

__all__ = ["Channel", "Emg", "Event", "is_emg_file", "read_emg", "read_emg_trials"]
