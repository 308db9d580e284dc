"""The estimators as scikit-learn and pandas users call them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

import fastfeat as ff
from tests.sounds import TINY

QUICK = {**TINY, "n_atoms": 4}


def test_x_and_y_are_taken_by_name_and_are_not_metadata(library):
    _, paths, labels = library
    model = ff.AudioClassifier(settings=QUICK).fit(X=paths, y=labels)
    assert model.predict(X=paths[:1]) == labels[0]
    assert not hasattr(model, "set_predict_request")
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(2), "params": {"groups": np.arange(18) // 3}}
        assert cross_val_score(model.set_fit_request(groups=True), paths, labels, **options).all()


def test_frames_of_one_column_and_missing_groups_are_understood(library):
    _, paths, labels = library
    table = pd.DataFrame({"path": paths, "label": labels, "group": pd.array(["a", pd.NA] * 9)})
    model = ff.AudioClassifier(settings=QUICK).fit(table[["path"]], table[["label"]], table.group)
    assert model.score(table[["path"]], table.label) == 1
    with pytest.raises(ff.DataError, match="several columns"):
        model.predict(table)


def test_one_setting_can_be_searched_by_its_name(library):
    model = ff.AudioClassifier(settings=QUICK)
    search = GridSearchCV(model, {"settings__n_atoms": [6]}, cv=2).fit(*library[1:])
    assert search.best_estimator_.settings == {**QUICK, "n_atoms": 6}
    assert model.settings["n_atoms"] == 4


@pytest.mark.filterwarnings("ignore::fastfeat.AudioWarning")
def test_a_skipped_clip_counts_as_wrong_in_the_score(model_file, library):
    _, paths, labels = library
    model = ff.load(model_file).set_params(on_error="skip")
    assert model.score([*paths[:3], "missing.wav"], labels[:4]) == 0.75


class Mine(ff.AudioClassifier):
    pass


class MyEncoder(ff.PatchEncoder):
    pass


def test_a_subclass_saves_a_file_that_loads(library, tmp_path):
    Mine(settings=QUICK).fit(*library[1:]).save(tmp_path / "audio.ffm")
    MyEncoder(4, (3, 3)).fit(np.random.default_rng(0).random((3, 9, 9))).save(
        tmp_path / "patch.ffm"
    )
    assert type(ff.load(tmp_path / "audio.ffm")) is ff.AudioClassifier
    assert type(ff.load(tmp_path / "patch.ffm")) is ff.PatchEncoder


@pytest.mark.parametrize("preset", ["default", "cnn"])
def test_the_plain_model_predicts_without_scikit_learn(preset):
    code = f"""
import sys; sys.modules["sklearn"] = None
import fastfeat as ff
from tests.models.test_format import FOLDER
model = ff.Model.load(FOLDER / "format_1" / "{preset}.ffm")
print(model.predict([ff.Excerpt(FOLDER / "format_1" / "probe.flac", 0, 1)])[0])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "chirp", done.stderr
