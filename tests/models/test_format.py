"""Models that an earlier release saved. These files must never be regenerated."""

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
