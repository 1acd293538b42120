"""Subject codes, label spellings, and adding or removing the clips of a model."""

from dataclasses import replace
from pathlib import Path

import pytest

from kineme import Clip, Recognizer
from kineme.errors import InputError
from kineme.io.archive import read_archive, write_archive
from kineme.recognition.serialization import load_model
from kineme.simulate.keypoints import simulate_exercise
from kineme.workflows.recognition import remove_training_clips

STORED_MODELS = Path(__file__).parent / "stored_models"
LABELS = ["squat", "side_lean"] * 4
SUBJECTS = ["Anna", "Anna", "Ben", "Ben", "anna ", "ANNA", "Cleo", "Cleo"]
CLIPS = [
    Clip(simulate_exercise(label, 1, rate_hz=10, noise_m=0.01, seed=seed).keypoints)
    for seed, label in enumerate(LABELS)
]


@pytest.fixture
def use_key(monkeypatch, tmp_path):
    return lambda name: monkeypatch.setenv("KINEME_SUBJECT_KEY", str(tmp_path / name))


def fit_clips(selection=slice(None), model=None):
    return (model or Recognizer()).partial_fit(
        CLIPS[selection], LABELS[selection], SUBJECTS[selection]
    )


def get_codes(model):
    return {record.subject_code for record in model.model_.training_set.records}


def test_codes_depend_on_a_private_key_that_the_model_lacks(use_key, tmp_path):
    use_key("first")
    first = fit_clips()
    first.save(tmp_path / "model")
    use_key("second")
    second = fit_clips()
    assert (len(get_codes(first)), get_codes(first) & get_codes(second)) == (3, set())
    assert first.recognize(CLIPS) == second.recognize(CLIPS)
    key, content = (tmp_path / "first").read_bytes(), (tmp_path / "model").read_bytes()
    assert not any(text in content for text in (key, key.hex().encode(), b"Anna"))
    assert (tmp_path / "first").stat().st_mode & 0o077 == 0


def test_added_clips_join_the_group_of_their_subject(use_key):
    use_key("key")
    model = fit_clips(slice(4, None), fit_clips(slice(4)))
    groups = model.model_.training_set.get_groups().tolist()
    assert sorted(map(groups.count, set(groups))) == [2, 2, 4]
    assert model.recognize(CLIPS) == fit_clips().recognize(CLIPS)


def test_clips_added_under_another_key_are_never_held_out(use_key):
    use_key("first")
    model = fit_clips(slice(4))
    temperature = model.model_.adapter_state["temperature"]
    use_key("second")
    with pytest.warns(UserWarning, match="another user's key"):
        fit_clips(slice(4, None), model)
    assert set(model.model_.training_set.get_groups()) == {-1}
    assert model.model_.adapter_state["temperature"] == temperature


def test_unkeyed_codes_of_stored_models_migrate_to_the_same_subject(use_key):
    use_key("key")
    model = fit_clips(slice(2))
    training_set = model.model_.training_set
    # Formats 1 and 2 held the first 128 bits of SHA-256("anna"), modulo 1024.
    records = [record._replace(subject_code=923) for record in training_set.records]
    migrated = replace(training_set, records=records, subject_key_ids=()).with_keyed_codes()
    assert {record.subject_code for record in migrated.records} == get_codes(model)


def test_removing_a_subject_equals_training_without_them(use_key, tmp_path):
    use_key("key")
    path = tmp_path / "model"
    fit_clips().save(path)
    assert remove_training_clips(path, CLIPS[6:]) == 2
    assert Recognizer.load(path).recognize(CLIPS) == fit_clips(slice(6)).recognize(CLIPS)
    assert (remove_training_clips(path, CLIPS), path.exists()) == (6, False)


def test_invisible_differences_do_not_make_a_second_class():
    labels = ["deep\xa0squat", "côté", "deep squat", "co\u0302te\u0301\u200b"]
    assert Recognizer().fit(CLIPS[:4], labels).classes_.tolist() == ["côté", "deep squat"]


def test_locate_of_a_loaded_model_takes_effect(simulated_clips, tmp_path):
    clips = sorted((simulated_clips / "video/new").glob("wave*/figure3.mp4"))
    Recognizer("motion", locate="frame").fit(clips, "ab").save(path := tmp_path / "m")
    model = Recognizer.load(path)
    assert model.locate == "frame"
    with pytest.raises(InputError, match=r"locate is 'motion', but .* 'frame'"):
        model.set_params(locate="motion").predict(clips)
    assert model.fit(clips, "ab").model_.pipeline.locator.registered_as == "around-motion"
    (prediction,) = model.set_params(locate=(0, 0, 12, 12)).recognize(clips[:1])
    assert "outside it" in prediction.warnings[0]


def test_stored_video_model_refits_on_events(simulated_clips):
    clips = sorted((simulated_clips / "events/new").glob("wave*/figure3.npz"))
    model = Recognizer.load(STORED_MODELS / "paper-video.kineme").set_params(sensor=(128, 128))
    assert model.fit(clips, "ab").model_.pipeline.locator.registered_as == "central-square"


def test_unknown_setting_in_model_file_is_named(tmp_path):
    header, arrays = read_archive(STORED_MODELS / "default-video.kineme", "model", 1)
    header["adapter"]["settings"]["depth"] = 3
    write_archive(tmp_path / "model", "model", 1, header, arrays)
    with pytest.raises(InputError, match="has the setting 'depth'"):
        load_model(tmp_path / "model")
