import numpy as np
import pytest

from fastfeat.errors import SettingError
from fastfeat.model.network_views import class_subsets
from fastfeat.model.presets import PRESETS
from fastfeat.model.settings import resolve


@pytest.mark.parametrize("preset", PRESETS)
def test_resolved_settings_need_no_preset(preset):
    settings = resolve(preset).to_json()
    assert resolve("default", settings).to_json() == settings
    assert all(name in settings or name in settings["views"][0] for name in PRESETS[preset])


def test_an_override_reaches_every_view():
    views = resolve("default", {"n_atoms": np.int64(9), "patch_shape": (3, 2)}).to_json()["views"]
    assert {(view["n_atoms"], *view["patch_shape"]) for view in views} == {(9, 3, 2)}


def test_a_misspelt_setting_lists_the_real_ones():
    with pytest.raises(SettingError, match=r"did you mean n_atoms.*patch_shape"):
        resolve("default", {"natoms": 3})


@pytest.mark.parametrize(
    "override",
    [{"n_atoms": 0}, {"n_fft": 2**40}, {"front_end": "wavelet"}, {"vote": "yes"}, {"C": 1.0}],
)
def test_a_bad_or_idle_setting_is_refused_by_name(override):
    with pytest.raises(SettingError, match=next(iter(override))):
        resolve("default", override)


@pytest.mark.parametrize("n_classes", [2, 3, 4, 7, 10])
def test_subsets_cover_any_classes(n_classes):
    subsets = class_subsets(np.arange(n_classes), 3)
    assert np.unique(subsets).tolist() == list(range(n_classes))
    assert {len(set(subset)) for subset in subsets} == {min(3, n_classes)}


def test_named_subsets_must_cover_the_classes():
    classes = np.array(["a", "b", "c"])
    assert class_subsets(classes, [["a", "c"], ["b", "c"]]) == [[0, 2], [1, 2]]
    with pytest.raises(SettingError, match="see c"):
        class_subsets(classes, [["a", "b"]])
