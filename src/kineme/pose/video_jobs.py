"""Jobs on one whole video file: from the cache, on a cluster's worker, or in this process."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kineme.arrays import Array
from kineme.errors import InputError, attach_error_source
from kineme.io.clips import Clip, SharedReader, read_file_stats
from kineme.pose.networks import (
    NetworksUnavailableError,
    ensure_networks,
    export_networks,
    receive_networks,
)
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.cache import DiskCache
from kineme.runtime.digest import compute_source_digest, get_library_stamps, is_source_unchanged
from kineme.runtime.parallel import is_cluster_active, iterate_results


class JobResult(NamedTuple):
    """What a job found in a video. It is stored, so it must hold no pixels, paths or names.

    Parameters
    ----------
    header
        JSON values. A tuple comes back from the cache as a list.
    arrays
        Numeric arrays, by name.
    is_cacheable
        False if another run could find more, as after a stop or without the networks. The header
        of such a result may hold anything that can be pickled.
    """

    header: dict[str, Any]
    arrays: dict[str, Array]
    is_cacheable: bool = True


def run_video_job(
    job: Callable[..., JobResult],
    path: Path,
    settings: Mapping[str, Any],
    progress: ProgressCallback = ignore_progress,
    **local_arguments: Any,
) -> JobResult:
    """Return the cached result of a job, or else run it and cache that.

    Within `spread(scheduler=)` a worker runs it, with the pose networks of this process. Only this
    process caches, so that workers retain nothing of the video.

    Parameters
    ----------
    job
        A module-level function of kineme, outside `cli` and `report`. It is called as
        `job(path, **settings, progress=progress, **local_arguments)`.
    path
        A video file, or a directory of numbered images. Its content is part of the key.
    settings
        The other arguments that the result depends on. Their `repr` is part of the key.
    progress
        Passed to a local job, or called while a worker runs it. It may raise to cancel.
    **local_arguments
        Callbacks and events, which are not passed to a job on a worker.

    Raises
    ------
    InputError
        As `job` does, with `path` as its source, or if a worker does not have the file.
    """

    def run_job() -> JobResult:
        if is_cluster_active() and read_file_stats(path):
            return _run_on_cluster(partial(job, **settings), path, progress)
        return job(path, **settings, progress=progress, **local_arguments)

    with attach_error_source(path):
        key_values = [job.__module__, job.__qualname__, sorted(settings.items())]
        return compute_with_cache(run_job, [Clip(path)], key_values)


def compute_with_cache(
    compute: Callable[[], JobResult], clips: Sequence[Clip], key_values: Sequence[object]
) -> JobResult:
    """Return the cached result of a function, or else call it in this process and cache that.

    Parameters
    ----------
    compute
        It reads only `clips`, and runs only kineme's code.
    clips
        Nothing is cached unless they are all readable and `is_self_contained`.
    key_values
        Their `repr` identifies `compute` and all else that its result depends on.
    """
    file_stats, cache = [read_file_stats(clip.path) for clip in clips], None
    if all(file_stats) and all(clip.is_self_contained for clip in clips) and is_source_unchanged():
        cache = DiskCache.open_default(holds_videos=True)
    if cache is None:
        return compute()
    reader = SharedReader(clips, None)
    try:
        contents = [(reader.get_recording_id(clip), clip.get_settings()) for clip in clips]
    except InputError:  # The function reports this, or does without that clip.
        return compute()
    text = repr([compute_source_digest(), get_library_stamps(), contents, key_values])
    key = hashlib.sha256(text.encode()).hexdigest()
    if entry := cache.get_entry(key):
        return JobResult(*entry)
    result = compute()
    if result.is_cacheable and [read_file_stats(clip.path) for clip in clips] == file_stats:
        cache.put_entry(key, result.header, result.arrays)
    return result


def _run_on_cluster(
    job: Callable[..., JobResult], path: Path, progress: ProgressCallback
) -> JobResult:
    with suppress(NetworksUnavailableError):  # The worker may have them, or the job do without.
        ensure_networks(progress)
    task = partial(_run_on_worker, job, export_networks())
    on_wait = partial(progress, "waiting for the cluster", 0, 1)
    [result] = iterate_results(task, [path.absolute()], on_wait)
    return result


def _run_on_worker(
    job: Callable[..., JobResult], networks: dict[str, bytes], path: Path
) -> JobResult:
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists may raise)
        raise InputError(
            "a worker of the cluster does not have this file",
            "Put it where every worker finds it under the same path.",
        )
    receive_networks(networks)
    return job(path, progress=ignore_progress)
