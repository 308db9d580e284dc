import warnings

import numpy as np
import pytest

import fastfeat as ff
from tests import sounds
from tests.awkward import write_awkward_files


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    clip = sounds.sound("chirp", np.random.default_rng(5), 3).astype(float)
    return write_awkward_files(clip, sounds.RATE, tmp_path_factory.mktemp("awkward"))


@pytest.fixture(scope="module", params=sounds.SMALL)
def model(request):
    settings = sounds.SMALL[request.param]
    return ff.AudioClassifier(request.param, settings=settings).fit(*sounds.clips(8, 0, 3))


@pytest.mark.filterwarnings("error")
def test_the_same_sound_in_any_form_gets_the_same_label(model, files):
    labels = dict(zip(files["same"], model.predict(files["same"].values()), strict=True))
    assert labels == dict.fromkeys(labels, "chirp")


def test_an_edge_or_broken_file_gets_finite_probabilities_or_a_named_error(model, files):
    paths = {**files["edge"], **files["broken"]}
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = dict(zip(paths, model.predict_each(paths.values()), strict=True))
    for name, result in results.items():
        is_error = isinstance(result, ff.AudioError)
        assert name in str(result) if is_error else np.isfinite(result).all()
    assert "no sound" in results["constant_level.wav"].reason
    assert "0.05 s" in results["ten_milliseconds.wav"].reason
    assert any("truncated.wav: the file is cut off" in str(warning.message) for warning in caught)
    assert {warning.category for warning in caught} == {ff.AudioWarning}
