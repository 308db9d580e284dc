"""Saved models of each format. Those of a released format must never be regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest

import fastfeat as ff
from tests.reference import relative_error

FOLDER = Path(__file__).parent
EXPECTED = json.loads((FOLDER / "format_1" / "expected.json").read_text())
PROBE = FOLDER / "format_1" / "probe.flac"


@pytest.mark.parametrize("preset", ["default", "wuelfing", "wuelfing-small", "li", "cnn"])
def test_a_model_of_format_1_opens_and_predicts_as_it_did(preset):
    model, expected = ff.load(FOLDER / "format_1" / f"{preset}.ffm"), EXPECTED[preset]
    clips = [ff.Excerpt(PROBE, start, start + 1) for start in range(3)]
    assert model.predict(clips).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(clips), expected["probabilities"], atol=0.02)
    features = model.encoder_.transform(clips[:1])[0]
    assert len(features) == expected["n_features"]
    assert relative_error(features[:: expected["step"]], np.array(expected["features"])) < 0.02


@pytest.mark.parametrize("name", ["default", "cnn", "tags"])
def test_a_model_of_format_2_opens_and_predicts_as_it_did(name):
    expected = json.loads((FOLDER / "format_2" / "expected.json").read_text())[name]
    model = ff.load(FOLDER / "format_2" / f"{name}.ffm")
    clips = [ff.Excerpt(PROBE, start, start + 1) for start in range(3)]
    assert model.predict(clips).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(clips), expected["probabilities"], atol=0.02)
    if name != "tags":
        np.testing.assert_allclose(model.familiarity(clips), expected["familiarity"], atol=0.05)


def test_a_detector_of_format_2_opens_and_finds_what_it_did():
    expected = json.loads((FOLDER / "format_2" / "expected.json").read_text())["events"]
    (found,) = ff.load(FOLDER / "format_2" / "events.ffm").detect([PROBE])
    assert [event.label for event in found] == [label for _, _, label, _ in expected]
    numbers = [(event.start, event.end, event.probability) for event in found]
    np.testing.assert_allclose(numbers, [(a, b, share) for a, b, _, share in expected], atol=0.06)


def test_a_model_of_format_1_is_saved_whole_in_the_present_format(tmp_path):
    old, clips = ff.load(FOLDER / "format_1" / "default.ffm"), [PROBE]
    old.save(tmp_path / "new.ffm")
    assert np.array_equal(
        ff.load(tmp_path / "new.ffm").predict_proba(clips), old.predict_proba(clips)
    )
