"""Piped events, and the read-ahead queue."""

import threading

import numpy as np
import pytest

from kineme import Events
from kineme.io.event_pipe import EVENT_RECORD_DTYPE, read_piped_events
from kineme.io.streams import ReadAheadQueue, correct_millisecond_times

PACKED_RECORDS = np.array([(10, 29, 4, 1), (500_000, 6, 19, 0)], EVENT_RECORD_DTYPE).tobytes()


@pytest.mark.parametrize(
    "data",
    [
        b"# sensor 30x20\nt,x,y,p\n0.000010,29,4,1\n0.5,6,19,-1\n",
        b"# sensor 30x20\n# binary\n" + PACKED_RECORDS,
    ],
    ids=["text", "binary"],
)
def test_read_piped_events_parses_text_and_binary(tmp_path, data):
    (tmp_path / "pipe").write_bytes(data)
    with (tmp_path / "pipe").open("rb") as file:
        [events] = read_piped_events(file.fileno(), None)
    columns = [column.tolist() for column in (events.t_us, events.x, events.y, events.p)]
    assert (columns, events.sensor) == ([[10, 500_000], [29, 6], [4, 19], [1, 0]], (30, 20))


def test_queue_drops_and_counts_oldest_chunks_when_consumer_stalls():
    source_ended = threading.Event()

    def generate_chunks():
        for t_us in range(50):
            yield Events.from_arrays([t_us], [1], [1], [1], us_per_unit=1)
        source_ended.set()

    queue, received_us = ReadAheadQueue(generate_chunks(), max_backlog_s=0), []
    for item in queue:
        assert source_ended.wait(20)
        if isinstance(item, Events):
            received_us.append(int(item.t_us[0]))
    assert received_us[-1] == 49
    assert queue.dropped_count == 50 - len(received_us) >= 48


def read_pipe(tmp_path, data):
    (tmp_path / "pipe").write_bytes(data)
    with (tmp_path / "pipe").open("rb") as file:
        batches = list(correct_millisecond_times(read_piped_events(file.fileno(), (30, 20))))
    return np.concatenate([batch.t_us for batch in batches]).tolist()


@pytest.mark.parametrize(
    ("data", "expected_us"),
    [
        (b"10 29 4 1\n500000 6 19 0", [10, 500_000]),
        (b"0.00001 29 4 1\n0.005 6 19 0\n", [10, 5000]),
        (b"10 29 4 1\n5000 6 19 0\n", [10_000, 5_000_000]),
    ],
    ids=["no final newline", "seconds", "milliseconds"],
)
def test_piped_text_gives_every_event_in_microseconds(tmp_path, data, expected_us):
    assert read_pipe(tmp_path, data) == expected_us


def test_long_stream_in_milliseconds_is_recognized_by_its_event_rate(tmp_path):
    times_ms = range(0, 200_000, 5)
    data = "".join(f"{time_ms} 3 4 1\n" for time_ms in times_ms).encode()
    assert read_pipe(tmp_path, data) == [1000 * time_ms for time_ms in times_ms]
