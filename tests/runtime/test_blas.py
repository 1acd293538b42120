import subprocess
import sys
from dataclasses import replace

import numpy as np
import scipy.linalg  # noqa: F401  (loads its own BLAS before any limit, whatever the test order)
import threadpoolctl

from kineme import Clip
from kineme.io.recordings import RecordingKind
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import DEFAULT
from kineme.runtime.blas import limit_blas_threads


def get_blas_thread_counts():
    libraries = threadpoolctl.threadpool_info()
    return {library["num_threads"] for library in libraries if library["user_api"] == "blas"}


def test_limit_lasts_until_last_block_exits_in_any_order():
    with threadpoolctl.threadpool_limits(2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == {2}


def test_smallest_active_limit_applies():
    with threadpoolctl.threadpool_limits(3):
        with limit_blas_threads(2):
            assert get_blas_thread_counts() == {2}
            with limit_blas_threads(1), limit_blas_threads(4):
                assert get_blas_thread_counts() == {1}
            assert get_blas_thread_counts() == {2}
        assert get_blas_thread_counts() == {3}


def test_limit_covers_library_loaded_after_first_use():
    script = """
import threadpoolctl
from kineme.runtime.blas import limit_blas_threads
with limit_blas_threads():
    pass
import scipy.linalg
with threadpoolctl.threadpool_limits(2), limit_blas_threads():
    assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {1}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_features_of_single_clip_are_computed_with_one_blas_thread():
    class ThreadCountDescriptor:
        runs = ()

        def compute_features(self, outputs):
            return [max(get_blas_thread_counts())]

    recipe = replace(DEFAULT, descriptors={"threads": ThreadCountDescriptor()})
    pipeline = Pipeline.from_recipe(recipe, RecordingKind.VIDEO, None, None)
    with threadpoolctl.threadpool_limits(2):
        features = pipeline.extract_features(Clip(np.zeros((9, 20, 30), np.uint8)))
        assert features.descriptors["threads"].tolist() == [1]
        assert get_blas_thread_counts() == {2}
