import os
from pathlib import Path

import numpy as np
import pytest

import fastfeat as ff
from fastfeat.audio.recording import Recording
from tests import sounds
from tests.sounds import TINY


@pytest.fixture
def decoded(monkeypatch):
    """The clips that have been decoded."""
    clips, blocks = [], Recording.blocks

    def counted(self, *options, **named):
        clips.append(self.clip)
        return blocks(self, *options, **named)

    monkeypatch.setattr(Recording, "blocks", counted)
    return clips


def test_interrupted_training_resumes_to_the_same_model(model, library, tmp_path, decoded):
    _, paths, labels = library

    def interrupt(title, done, total):
        if (title, done) == ("Encoding", 10):
            raise KeyboardInterrupt

    resumed = ff.AudioClassifier(settings=TINY, cache=tmp_path, n_jobs=1, progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(paths, labels)
    decoded.clear()
    resumed.set_params(progress=None).fit(paths, labels)
    assert len(decoded) == len(paths) - 10
    np.testing.assert_allclose(resumed.predict_proba(paths), model.predict_proba(paths), atol=1e-3)


def test_a_changed_file_is_not_served_stale_even_with_its_old_date(model_file, tmp_path, decoded):
    (first, second, _), labels = sounds.write_folder(tmp_path, 1, 7)
    model = ff.load(model_file).set_params(cache=tmp_path / "cache")
    assert model.predict([first]) == model.predict([first]) == labels[0]
    assert len(decoded) == 1
    before = Path(first).stat()
    Path(first).write_bytes(Path(second).read_bytes())
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model.predict([first]) == labels[1]


@pytest.mark.parametrize("change", [{"random_state": 1}, {"settings": {**TINY, "floor_db": 20}}])
def test_a_changed_encoder_or_setting_is_not_served_stale(change, library, tmp_path):
    paths = library[1][:4]
    encoder = ff.AudioEncoder(settings=TINY, cache=tmp_path)
    before = encoder.fit_transform(paths)
    after = encoder.set_params(**change).fit_transform(paths)
    assert not np.array_equal(after, before)
    assert np.array_equal(after, encoder.set_params(cache=None).fit_transform(paths))


def test_a_damaged_entry_is_computed_again(model_file, library, tmp_path):
    model = ff.load(model_file).set_params(cache=tmp_path)
    expected = model.predict_proba(library[1])
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-40])
    assert np.array_equal(model.predict_proba(library[1]), expected)


@pytest.mark.parametrize("change", [{"alpha": 0.1}, {"classifier": "svm"}, {"copy_weight": 0.5}])
def test_a_change_to_the_head_encodes_nothing_again(change, library, tmp_path, decoded):
    ff.AudioClassifier(settings=TINY, cache=tmp_path).fit(*library[1:])
    decoded.clear()
    ff.AudioClassifier(settings=TINY | change, cache=tmp_path).fit(*library[1:])
    assert not decoded
