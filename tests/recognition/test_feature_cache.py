import errno
import json
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from kineme import Clip, read_dataset, spread
from kineme.dynamics.real_clips import read_real_clips
from kineme.frames.alignment import TwoScaleAlignment
from kineme.frames.localization import WholeRegionLocator
from kineme.io.recordings import Box, RecordingKind
from kineme.progress import ignore_progress
from kineme.recognition import feature_cache
from kineme.recognition.descriptors import FieldHistogram, Occupancy
from kineme.recognition.extraction import extract_features_batch
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION, PAPER

PIPELINE = Pipeline.from_recipe(MOTION, RecordingKind.EVENTS, None, None)
SOURCE_DIRECTORY = Path(sys.modules["kineme"].__file__).parent


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/descriptors"


@pytest.fixture
def event_clips(simulated_clips):
    return [Clip(path) for path in sorted(simulated_clips.glob("events/taught/*/*.npz"))[:4]]


@pytest.fixture
def count_misses(monkeypatch):
    """Extract features, check them against an uncached run, and return the cache misses."""
    process_clip, processed_clips = Pipeline.process_clip, []

    def record_call(pipeline, clip, reader):
        processed_clips.append(clip)
        return process_clip(pipeline, clip, reader)

    def extract_and_count(clips, pipeline=PIPELINE):
        uncached_features = [pipeline.extract_features(clip) for clip in clips]
        processed_clips.clear()
        batch = extract_features_batch(pipeline, clips, ignore_progress)
        for actual, expected in zip(batch.values.values(), uncached_features, strict=True):
            assert repr(replace(actual, descriptors={})) == repr(replace(expected, descriptors={}))
            assert list(actual.descriptors) == list(expected.descriptors)
            for name, values in expected.descriptors.items():
                np.testing.assert_allclose(actual.descriptors[name], values, atol=1e-3, strict=True)
        return len(processed_clips)

    monkeypatch.setattr(Pipeline, "process_clip", record_call)
    return extract_and_count


def list_entries(cache_directory):
    return sorted(cache_directory.glob("*/*"))


@pytest.mark.parametrize("recipe", [MOTION, PAPER])
@pytest.mark.parametrize("kind", [RecordingKind.EVENTS, RecordingKind.VIDEO])
def test_same_content_is_extracted_once_and_stored_privately(
    simulated_clips, tmp_path, cache_directory, count_misses, recipe, kind
):
    pipeline = Pipeline.from_recipe(recipe, kind, None, None)
    original = next(simulated_clips.glob(f"{kind}/new/*/*"))
    copy = shutil.copy(original, tmp_path / f"patient{original.suffix}")
    assert [count_misses([Clip(path)], pipeline) for path in (copy, copy, original)] == [1, 0, 0]
    (entry,) = list_entries(cache_directory)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_directory, entry)]
    assert modes == [0o700, 0o600]
    assert b"patient" not in entry.read_bytes()
    assert safetensors.numpy.load_file(entry).keys() == {
        f"{group}.{name}" for group in ("descriptors", "templates") for name in vars(recipe)[group]
    }


def test_interrupted_run_resumes_from_cache(event_clips, count_misses):
    def interrupt_after_third_clip(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with spread(jobs=1), pytest.raises(KeyboardInterrupt):
        extract_features_batch(PIPELINE, event_clips, interrupt_after_third_clip)
    assert count_misses(event_clips) == 1


def test_every_input_of_the_features_changes_the_key(event_clips, count_misses, tmp_path):
    clip = Clip(shutil.copy(event_clips[0].path, tmp_path))
    clip_changes = {
        "start_s": 0.2,
        "end_s": 1.0,
        "box": "8,4,90,99",
        "side": "left",
        "rate_hz": 9.0,
        "own_clock": True,
    }
    variants = [clip, *(replace(clip, **{name: value}) for name, value in clip_changes.items())]
    assert [count_misses([variant]) for variant in variants] == [1] * len(variants)
    recipe, module = PIPELINE.recipe, PIPELINE.recipe.modules["tile"]
    negated_module = replace(module, recurrent_weights=-module.recurrent_weights)
    occupancy = {"a": Occupancy("coarse")}
    for pipeline_change in [
        {"locator": WholeRegionLocator()},
        {"locator": replace(PIPELINE.locator, margin_fraction=0.31)},
        {"box": Box(8, 4, 90, 99)},
        {"sensor": (346, 260)},
        {"recipe": replace(recipe, descriptors=recipe.descriptors | {"pose": FieldHistogram()})},
        {"recipe": replace(recipe, modules={"tile": negated_module})},
        {"recipe": replace(recipe, alignment=TwoScaleAlignment(), descriptors=occupancy)},
    ]:
        assert count_misses([clip], replace(PIPELINE, **pipeline_change)) == 1
    other_adapter = replace(recipe, adapter=PAPER.adapter)
    assert count_misses([clip], replace(PIPELINE, recipe=other_adapter)) == 0
    original_stat = clip.path.stat()
    clip.path.write_bytes(event_clips[1].path.read_bytes())
    os.utime(clip.path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert count_misses([clip]) == 1


def test_file_modified_during_read_is_not_cached(
    event_clips, tmp_path, cache_directory, monkeypatch
):
    path = Path(shutil.copy(event_clips[0].path, tmp_path))
    compute_recording_id = Clip.compute_recording_id

    def hash_then_overwrite(clip):
        recording_id = compute_recording_id(clip)
        path.write_bytes(event_clips[1].path.read_bytes())
        return recording_id

    monkeypatch.setattr(Clip, "compute_recording_id", hash_then_overwrite)
    batch = extract_features_batch(PIPELINE, [Clip(path)], ignore_progress)
    assert (batch.values, list(batch.errors)) == ({}, [0])
    assert not list_entries(cache_directory)


def test_custom_descriptor_is_never_cached(event_clips, count_misses):
    @dataclass(frozen=True)
    class CustomHistogram(FieldHistogram):
        pass

    recipe = replace(PIPELINE.recipe, descriptors={"custom": CustomHistogram()})
    pipeline = replace(PIPELINE, recipe=recipe)
    assert [count_misses(event_clips[:1], pipeline) for _ in range(2)] == [1, 1]


def test_frames_of_a_dynamics_analysis_are_not_cached(simulated_clips, cache_directory):
    assert read_real_clips(read_dataset(simulated_clips / "events/new")).frames
    assert not list_entries(cache_directory)


def test_source_edit_is_detected_by_a_running_process(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(SOURCE_DIRECTORY, tmp_path / "kineme", ignore=ignore)
    script = """
from kineme.runtime.digest import compute_source_digest, is_source_unchanged
import time
print(compute_source_digest(), is_source_unchanged())
time.sleep(0.05)
open("kineme/frames/motion.py", "a").write("MIN_CHANGE_COUNT = 9\\n")
print(is_source_unchanged())
"""
    command = [sys.executable, "-c", script]
    first, second = (subprocess.check_output(command, cwd=tmp_path).split() for _ in range(2))
    assert first[1:] == second[1:] == [b"True", b"False"]
    assert first[0] != second[0]


def test_source_edit_invalidates_entries(event_clips, count_misses, monkeypatch):
    assert count_misses(event_clips[:1]) == 1
    monkeypatch.setattr(feature_cache, "compute_source_digest", lambda: "edited")
    assert [count_misses(event_clips[:1]) for _ in range(2)] == [1, 0]
    monkeypatch.setattr(feature_cache, "is_source_unchanged", lambda: False)
    assert count_misses(event_clips[:1]) == 1


def test_corrupt_entries_are_recomputed(event_clips, count_misses, cache_directory):
    count_misses(event_clips)
    truncated, bit_flipped, swapped, intact = list_entries(cache_directory)
    truncated.write_bytes(b"")
    content = bytearray(bit_flipped.read_bytes())
    content[-1] ^= 1
    bit_flipped.write_bytes(content)
    swapped.write_bytes(intact.read_bytes())
    assert [count_misses(event_clips) for _ in range(2)] == [3, 0]


def test_full_disk_or_invalid_directory_only_disables_the_cache(
    event_clips, count_misses, cache_directory, monkeypatch
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    assert (count_misses(event_clips), list_entries(cache_directory)) == (4, [])
    for setting in (event_clips[0].path, "off"):
        monkeypatch.setenv("KINEME_CACHE", str(setting))
        assert count_misses(event_clips) == 4


def test_cache_command_counts_and_clears_only_entries(
    run_cli, event_clips, count_misses, cache_directory
):
    assert json.loads(run_cli("cache", "--json").out)["clips"] == 0
    count_misses(event_clips)
    first_entry = list_entries(cache_directory)[0]
    foreign_paths = {cache_directory / "notes.txt", first_entry.with_name("mine.entry")}
    for path in foreign_paths:
        path.write_text("keep")
    assert run_cli("cache").out.startswith(f"{cache_directory}: 4 clips in 0.1 of")
    assert "removed 4" in run_cli("cache", "clear").out
    assert {path for path in cache_directory.rglob("*") if path.is_file()} == foreign_paths
