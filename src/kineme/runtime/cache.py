"""A size-bounded disk cache of arrays, readable only by its owner.

Each entry is a safetensors file with a JSON header and a checksum. The cache never fails a run: an
unreadable entry is a miss, and a failed write is ignored. Entries are renamed into position, so
several processes can share the cache.
"""

import json
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors
import safetensors.numpy

from kineme.arrays import Array
from kineme.runtime.digest import compute_array_digest

CACHE_ENVIRONMENT_VARIABLE = "KINEME_CACHE"
MAX_CACHE_BYTES = 2 * 2**30
"""Enough for the descriptors of about 40,000 clips."""
MAX_VIDEO_CACHE_BYTES = 2**29
"""A further limit, for results on whole videos. It holds the keypoints of about four hours."""

# A shard is the directory of all keys with the same first byte. Each has an equal part of the size
# limit, so that eviction lists one shard and never the whole cache.
_CLIP_SHARDS = [f"{index:02x}" for index in range(256)]
# The entries of whole videos are few and large, so they have one shard.
_VIDEO_SHARD = "videos"
# Eviction frees a tenth of a shard, so that a full shard is not listed again at every write.
_FILL_FRACTION_AFTER_EVICTION = 0.9
_CACHE_FILE_NAME = re.compile(r"[0-9a-f]{64}\.(?:entry|[0-9a-f]{16}\.part)")


def get_cache_directory() -> Path | None:
    """Return the absolute cache directory, or None if the cache is off or there is no home."""
    setting = os.environ.get(CACHE_ENVIRONMENT_VARIABLE, "").strip()
    if setting.casefold() in ("off", "0", "no", "false"):
        return None
    root = setting or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kineme")
    # Path.expanduser raises if there is no home directory.
    directory = Path(os.path.expanduser(root), "descriptors")  # noqa: PTH111
    if directory.parts[0].startswith("~"):
        return None
    return directory.absolute()


class _CacheFile(NamedTuple):
    last_used_ns: int
    size_bytes: int
    name: str


class DiskCache:
    """A key-value store that evicts the least recently used entries.

    Parameters
    ----------
    directory
        Root directory of the cache. `put_entry` needs it to exist.
    holds_videos
        Whether this is the section for whole videos, and not that for clips.
    """

    def __init__(self, directory: Path, *, holds_videos: bool = False) -> None:
        self.directory = directory
        self._holds_videos = holds_videos
        self._shards = [_VIDEO_SHARD] if holds_videos else _CLIP_SHARDS
        self._shard_sizes: dict[str, int] = {}  # Bytes, as far as this process knows.
        self._lock = threading.Lock()

    @classmethod
    def open_default(cls, *, holds_videos: bool = False) -> Self | None:
        """Open the cache in `get_cache_directory()`, and create it if necessary.

        Parameters
        ----------
        holds_videos
            As for the constructor.

        Returns
        -------
        None if the cache is off, cannot be created, or belongs to another user.
        """
        directory = get_cache_directory()
        if directory is None:
            return None
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            directory.chmod(0o700)
        except OSError:
            return None
        return cls(directory, holds_videos=holds_videos)

    @property
    def max_bytes(self) -> int:
        """The size limit of this section."""
        return MAX_VIDEO_CACHE_BYTES if self._holds_videos else MAX_CACHE_BYTES

    def get_entry(self, key: str) -> tuple[dict[str, Any], dict[str, Array]] | None:
        """Read an entry, and mark it as recently used.

        Parameters
        ----------
        key
            A SHA-256 digest in hexadecimal.

        Returns
        -------
        The header, and the arrays in their original order. None if the entry is missing or corrupt.
        """
        path = self._get_entry_path(key)
        try:
            with safetensors.safe_open(path, "numpy", backend="pread") as file:
                metadata = file.metadata()
                arrays = file.get_tensors()
            text, checksum = metadata["contents"], metadata["sha256"]
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            return None
        if checksum != compute_array_digest(key + text, arrays):
            return None
        with suppress(OSError):
            os.utime(path)
        contents = json.loads(text)
        return contents["header"], {name: arrays[name] for name in contents["array_names"]}

    def put_entry(self, key: str, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Write an entry, unless the write fails or the entry is larger than a shard.

        Parameters
        ----------
        key
            A SHA-256 digest in hexadecimal.
        header
            JSON values, which may include NumPy scalars.
        arrays
            Numeric arrays, by name.
        """
        contents = {"header": dict(header), "array_names": list(arrays)}
        text = json.dumps(contents, default=np.generic.item)
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        # The checksum covers the key, so an entry that was copied to another name is a miss.
        metadata = {"contents": text, "sha256": compute_array_digest(key + text, contiguous)}
        self._write_file(key, safetensors.numpy.save(contiguous, metadata))

    def list_entry_sizes(self) -> list[int]:
        """Return the size of each entry, in bytes."""
        return [file.size_bytes for shard in self._shards for file in self._list_files(shard)]

    def clear(self) -> None:
        """Remove all entries, and no other file."""
        for shard in self._shards:
            for file in self._list_files(shard):
                (self.directory / shard / file.name).unlink(missing_ok=True)
            with suppress(OSError):
                (self.directory / shard).rmdir()

    def _get_shard(self, key: str) -> str:
        return _VIDEO_SHARD if self._holds_videos else key[:2]

    def _get_max_shard_bytes(self) -> int:
        return self.max_bytes // len(self._shards)

    def _get_entry_path(self, key: str) -> Path:
        return Path(f"{self.directory}/{self._get_shard(key)}/{key}.entry")

    def _write_file(self, key: str, content: bytes) -> None:
        """Write atomically but without fsync: the checksum detects a write lost in a power cut."""
        if len(content) > self._get_max_shard_bytes():
            return
        path = self._get_entry_path(key)
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.part")
        try:
            self._reserve_bytes(self._get_shard(key), len(content))
            with open(temporary_path, "xb", opener=_open_private_file) as file:
                file.write(content)
            temporary_path.replace(path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()

    def _reserve_bytes(self, shard: str, byte_count: int) -> None:
        """Add `byte_count` to the size of `shard`, after evicting entries if it would overflow."""
        max_bytes = self._get_max_shard_bytes()
        with self._lock:
            if shard not in self._shard_sizes or self._shard_sizes[shard] + byte_count > max_bytes:
                (self.directory / shard).mkdir(0o700, exist_ok=True)
                target_bytes = _FILL_FRACTION_AFTER_EVICTION * max_bytes - byte_count
                self._shard_sizes[shard] = self._evict_entries(shard, target_bytes)
            self._shard_sizes[shard] += byte_count

    def _evict_entries(self, shard: str, target_bytes: float) -> int:
        """Remove the oldest entries until `shard` fits in `target_bytes`, and return its size."""
        files = sorted(self._list_files(shard))
        shard_bytes = sum(file.size_bytes for file in files)
        for file in files:
            if shard_bytes <= target_bytes:
                break
            (self.directory / shard / file.name).unlink(missing_ok=True)
            shard_bytes -= file.size_bytes
        return shard_bytes

    def _list_files(self, shard: str) -> list[_CacheFile]:
        """List the entries and temporary files of `shard`, which other processes may remove."""
        files = []
        with suppress(OSError), os.scandir(self.directory / shard) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _CACHE_FILE_NAME.fullmatch(entry.name) and entry.is_file():
                        stat = entry.stat()
                        files.append(_CacheFile(stat.st_mtime_ns, stat.st_size, entry.name))
        return files


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
