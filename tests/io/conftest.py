import struct

import numpy as np
import pytest


@pytest.fixture(scope="session")
def encode_aedat3():
    """Return an encoder of AEDAT 3.1 in the layout that cAER writes.

    Each polarity packet follows a special-event packet, starts with an invalid event, and has
    unused capacity. A reader must skip all three.
    """

    def encode_packet(event_type, overflow_count, pairs, valid_count, unused_count=0):
        counts = (len(pairs) + unused_count, len(pairs), valid_count)
        header = struct.pack("<2H6I", event_type, 1, 8, 4, overflow_count, *counts)
        return header + pairs.astype("<u4").tobytes() + b"\xff" * 8 * unused_count

    def encode_file(t, x, y, p, chip="DVS128", packet_size=64):
        x, y, p = (np.asarray(column, np.int64) for column in (x, y, p))
        pairs = np.c_[x << 17 | y << 2 | p << 1 | 1, t % 2**31]
        boundaries = np.union1d(
            np.arange(packet_size, len(t), packet_size), np.flatnonzero(np.diff(t >> 31)) + 1
        )
        parts = [f"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: {chip}\r\n#!END-HEADER\r\n".encode()]
        for indices in np.split(np.arange(len(t)), boundaries.astype(int)):
            parts.append(encode_packet(0, 0, np.array([[5, 0]]), 1))
            packet_pairs = np.vstack([[6 << 17, 0], pairs[indices]])
            parts.append(
                encode_packet(1, t[indices[0]] >> 31, packet_pairs, len(indices), unused_count=2)
            )
        return b"".join(parts)

    return encode_file
