import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from kineme.runtime.cache import DiskCache

KEYS = [f"{index:064x}" for index in range(40)]  # All are in the first shard.
ARRAYS = {
    "transposed": np.arange(6, dtype=np.float16).reshape(2, 3).T,
    "scalar": np.array(2.5),
    "empty": np.empty((0, 4), np.int64),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path))
    return DiskCache.open_default()


def find_entry_path(cache, key):
    return next(cache.directory.glob(f"*/{key}*"))


def test_round_trip_preserves_header_and_array_order(cache):
    assert cache.get_entry(KEYS[0]) is None
    cache.put_entry(KEYS[0], {"é": [np.float32(0.5), None]}, ARRAYS)
    header, arrays = cache.get_entry(KEYS[0])
    assert header == {"é": [0.5, None]}
    assert list(arrays) == list(ARRAYS)
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], expected, strict=True)
        assert arrays[name].flags.writeable
    assert safetensors.numpy.load_file(find_entry_path(cache, KEYS[0])).keys() == ARRAYS.keys()


def test_corrupt_truncated_or_renamed_entry_is_a_miss(cache):
    cache.put_entry(KEYS[0], {"setting": 12}, ARRAYS)
    path = find_entry_path(cache, KEYS[0])
    content = path.read_bytes()
    for offset in range(len(content)):
        flipped_byte = bytes([content[offset] ^ 0x55])
        for corrupt in (content[:offset], content[:offset] + flipped_byte + content[offset + 1 :]):
            path.write_bytes(corrupt)
            assert cache.get_entry(KEYS[0]) is None
    path.with_stem(KEYS[1]).write_bytes(content)
    assert cache.get_entry(KEYS[1]) is None


def test_size_limit_evicts_least_recently_used_entries(cache, monkeypatch):
    monkeypatch.setattr("kineme.runtime.cache.MAX_CACHE_BYTES", 256 * 10_000)
    for index, key in enumerate(KEYS):
        cache.put_entry(key, {}, {"values": np.zeros(1000, np.uint8)})
        os.utime(find_entry_path(cache, key), (index, index))
        assert cache.get_entry(KEYS[0])
        assert sum(cache.list_entry_sizes()) <= 10_000
    assert [bool(cache.get_entry(KEYS[index])) for index in (1, -2, -1)] == [False, True, True]


@pytest.mark.usefixtures("cache")
def test_concurrent_processes_never_read_partial_entry():
    script = """
import numpy as np
import kineme.runtime.cache
kineme.runtime.cache.MAX_CACHE_BYTES = 256 * 10**6
cache, hit_count = kineme.runtime.cache.DiskCache.open_default(), 0
for iteration in range(1500):
    key, values = f"{iteration % 30:064x}", np.full(50_000, iteration % 30, np.uint8)
    cache.put_entry(key, {}, {"values": values})
    if entry := cache.get_entry(key):
        assert np.array_equal(entry[1]["values"], values)
        hit_count += 1
    if iteration % 300 == 0:
        cache.clear()
assert hit_count > 750
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
