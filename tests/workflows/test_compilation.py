from contextlib import nullcontext

from kineme.progress import ignore_progress
from kineme.runtime.parallel import spread
from kineme.workflows import compilation


def test_first_run_compiles_in_two_more_processes(monkeypatch):
    """The functions run in this process here, where a failure would not be ignored."""
    calls = []

    def run_here(function):
        return nullcontext(lambda: calls.append(function()))

    monkeypatch.setattr(compilation, "run_in_background", run_here)
    for jobs, is_empty, expected_count in ((1, True, 0), (2, False, 0), (2, True, 2)):
        monkeypatch.setattr(compilation, "is_cache_empty", lambda _, is_empty=is_empty: is_empty)
        with spread(jobs), compilation.compile_in_parallel(ignore_progress) as stages:
            stages.finish_synergies()
            stages.finish_recognition()
        assert len(calls) == expected_count
