import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from fastfeat import PatchEncoder, extract_patches, nearest_centroid
from fastfeat.errors import SettingError
from fastfeat.patches.learners import LEARNERS
from fastfeat.patches.sampling import sample_patches
from fastfeat.storage import read_model
from tests import reference
from tests.reference import relative_error

TINY = PatchEncoder(3, (1, 2), grid=(1, 1))


def smooth(*shape):
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return gaussian_filter(noise, 1) + 0.02 * noise


def small(**settings):
    defaults = {"n_atoms": 48, "patch_shape": (6, 6), "n_patches": 3000, "random_state": 0}
    return PatchEncoder(**{**defaults, **settings})


def whitened(encoder, sample):
    patches = extract_patches(sample, encoder.patch_shape).astype(float)
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + encoder.variance_floor_)
    return (patches - encoder.mean_) @ encoder.projection_.T


@pytest.fixture
def sample():
    return smooth(50, 60)


@pytest.fixture
def encoder(sample):
    return small(pooling=("mean", "std", "max"), grid=(2, 2)).fit([sample])


@estimator_checks.parametrize_with_checks([TINY])
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learn_checks_of_feature_names_pass(check):
    check("PatchEncoder", clone(TINY))


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("int8", 5e-3)])
def test_a_fitted_encoder_matches_the_definition(every_set, sample, learner, precision, tolerance):
    encoder = small(learner=learner, precision=precision, grid=(2, 1)).fit([sample])
    features = encoder.transform([sample])
    assert features.dtype == np.float32
    assert relative_error(features[0], reference.encode(sample, encoder)) < tolerance


def test_whitening_gives_uncorrelated_components_of_unit_variance(sample):
    points = whitened(small(n_components=12, whiten_epsilon=0).fit([sample]), sample)
    np.testing.assert_allclose(points.T @ points / len(points), np.eye(12), atol=1e-3)


def test_a_share_keeps_the_fewest_components_that_explain_it(sample):
    full = small(n_components=None, whiten_epsilon=0).fit([sample])
    variances = np.linalg.norm(full.projection_, axis=1) ** -2
    kept = len(small(n_components=0.95).fit([sample]).projection_)
    assert variances[: kept - 1].sum() < 0.95 * variances.sum() <= variances[:kept].sum()


def test_learned_atoms_fit_the_patches_better_than_random_ones(sample):
    errors = {}
    for learner in ("random", "kmeans", "bootstrap"):
        encoder = small(learner=learner, bootstrap_components=6).fit([sample])
        errors[learner] = nearest_centroid(whitened(encoder, sample), encoder.dictionary_)[1].mean()
    assert max(errors["kmeans"], errors["bootstrap"]) < 0.9 * errors["random"]


def test_spherical_atoms_have_unit_length(sample):
    atoms = small(learner="spherical").fit([sample]).dictionary_
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 255), (1e8, 1), (0, 1e-60)])
def test_units_of_the_data_do_not_change_the_features(sample, offset, scale):
    other = sample.astype(float) * scale + offset
    plain, moved = (small(learner="random").fit_transform([one])[0] for one in (sample, other))
    assert relative_error(moved, plain) < 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("flat", [np.zeros((30, 30)), np.tile([0, 1], (30, 15))])
def test_constant_and_repeated_patches_give_finite_features(sample, flat, learner, precision):
    encoder = small(learner=learner, precision=precision).fit([flat])
    assert np.isfinite(encoder.transform([flat, sample])).all()


def test_fit_is_sampling_then_fit_patches():
    images, rng = smooth(5, 20, 20, 3), np.random.default_rng(0)
    patches = sample_patches(images, (6, 6), 3000, rng)
    in_steps = small(random_state=rng).fit_patches(patches, n_channels=3)
    np.testing.assert_array_equal(in_steps.dictionary_, small().fit(images).dictionary_)


def test_every_form_of_a_batch_gives_the_same_features():
    images = smooth(7, 12, 14)
    encoder = small(image_shape=(12, 14)).fit(images)
    rows = images.reshape(7, -1)
    forms = [
        list(images),
        iter(images),
        images.tolist(),
        images[..., None],
        pd.Series(list(images)),
    ]
    for form in [*forms, rows, rows.tolist(), pd.DataFrame(rows)]:
        np.testing.assert_array_equal(encoder.transform(form), encoder.transform(images))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_threads_and_neighbours_do_not_change_a_single_bit(every_set, encoder, precision):
    little = smooth(20, 21).astype(float)
    samples = [smooth(200, 700), little, little * 1e40, little + 1e6, smooth(9, 300)]
    encoder.set_params(precision=precision, n_jobs=1)
    alone = np.vstack([encoder.transform([sample]) for sample in samples])
    np.testing.assert_array_equal(encoder.set_params(n_jobs=3).transform(samples), alone)


def test_changes_after_fit_take_effect(encoder, sample):
    encoder.transform([sample])
    changes = [
        {"grid": (1, 3)},
        {"pooling": "max"},
        {"stride": (2, 3)},
        {"activation": "threshold"},
    ]
    for change in [*changes, {"threshold": -1.0}]:
        features = encoder.set_params(**change).transform([sample])
        assert relative_error(features[0], reference.encode(sample, encoder)) < 1e-4
    encoder.dictionary_ *= 2
    assert relative_error(encoder.transform([sample])[0], reference.encode(sample, encoder)) < 1e-4


def test_feature_names_follow_the_order_of_the_features(encoder, sample):
    names = encoder.get_feature_names_out()
    features = dict(zip(names, encoder.transform([sample])[0], strict=True))
    expected = reference.responses(sample, encoder)[23:, :28, 17].max()
    assert features["max_row1_column0_atom17"] == pytest.approx(expected, rel=1e-4)


def test_a_saved_or_pickled_encoder_is_the_same(encoder, sample, tmp_path):
    expected = encoder.transform([sample])
    encoder.save(tmp_path / "encoder.ffm")
    loaded = PatchEncoder.from_state(read_model(tmp_path / "encoder.ffm")[1])
    assert b"kernels" not in pickle.dumps(encoder)
    for copy in (loaded, pickle.loads(pickle.dumps(encoder))):
        assert copy.get_params() == encoder.get_params()
        np.testing.assert_array_equal(copy.transform([sample]), expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.update(dictionary=state["dictionary"][:, 1:]),
        lambda state: state.update(dictionary=state["dictionary"][:0]),
        lambda state: state.update(dictionary=state["dictionary"] * 1e30),
        lambda state: state.update(mean=state["mean"] * np.nan),
        lambda state: state.update(variance_floor=-1),
        lambda state: state["settings"].update(patch_shape=[5, 5]),
        lambda state: state["settings"].update(stride=0),
        lambda state: state["settings"].pop("grid"),
    ],
)
def test_an_unsound_state_is_refused(encoder, damage):
    state = encoder.to_state()
    damage(state)
    with pytest.raises((ValueError, KeyError)):
        PatchEncoder.from_state(state)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_atoms": 0},
        {"n_atoms": 10**6},
        {"patch_shape": 8},
        {"patch_shape": (100, 100)},
        {"n_components": 1.5},
        {"learner": "pca"},
        {"pooling": ()},
        {"pooling": ("mean", "sum")},
        {"stride": (1, 0)},
        {"grid": (1.5, 1)},
        {"precision": "int4"},
        {"image_shape": (8,)},
        {"channel_axis": 3},
        {"channel_axis": "first"},
        {"grid": (5000, 5000)},
        {"variance_floor": np.nan},
        {"n_jobs": "all"},
        {"random_state": -1},
    ],
)
def test_bad_settings_are_refused_by_name_without_data(setting):
    with pytest.raises(SettingError, match=next(iter(setting))):
        PatchEncoder(**setting).check_settings()


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([np.full((9, 9), np.nan)], "NaN"),
        (np.full((2, 9, 9), np.inf), "infinity"),
        ([np.ones((5, 9))], "smaller than patch_shape"),
        ([np.ones((6, 9))], "smaller than grid"),
        ([np.ones((9, 9)), np.ones((9, 9, 3))], "3 channel"),
        ([np.ones((9, 9), complex)], "real numbers"),
        (np.ones((9, 9)), r"pass \[X\]"),
        (np.ones((1, 9, 9, 1, 1)), "height, width"),
        (np.ones((0, 9, 9)), "at least one"),
        ([], "at least one"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "transform"])
def test_bad_samples_are_refused_with_the_cause(encoder, samples, message, method):
    with pytest.raises(ValueError, match=message):
        getattr(encoder, method)(samples)


def test_too_fine_a_grid_is_refused_after_fit_too(encoder, sample):
    with pytest.raises(SettingError, match="features, over the limit"):
        encoder.set_params(grid=(5000, 5000)).transform([sample])


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (2, 20, 50), (13, 16, 16)])
@pytest.mark.parametrize("patch_shape", [(2, 2), (6, 6)])
@pytest.mark.parametrize("setting", [{}, {"channel_axis": 1}, {"channel_axis": None}])
def test_channels_first_samples_are_refused_until_named(shape, patch_shape, setting):
    images = smooth(4, *shape)
    encoder = small(patch_shape=patch_shape, grid=(1, 1), **setting)
    for attempt in (
        lambda: encoder.fit(images),
        lambda: encoder.fit(list(images)),
        lambda: clone(encoder).set_params(image_shape=shape).fit(images.reshape(4, -1)),
        lambda: small(patch_shape=patch_shape).fit(np.moveaxis(images, 1, 3)).transform(images),
        lambda: sample_patches(images, patch_shape, 10, **setting),
        lambda: extract_patches(images[0], patch_shape, **setting),
    ):
        with pytest.raises(ValueError, match="channel_axis"):
            attempt()


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2, -3])
def test_channels_on_any_axis_give_the_same_features(axis):
    images = smooth(5, 14, 20, 3)
    moved = np.ascontiguousarray(np.moveaxis(images, 3, axis % 3 + 1))
    last, other = small().fit(images), small(channel_axis=axis).fit(moved)
    other = PatchEncoder.from_state(other.to_state())
    np.testing.assert_array_equal(other.transform(moved), last.transform(images))
    np.testing.assert_array_equal(
        other.transform_windows(moved[0], 5, 3), last.transform_windows(images[0], 5, 3)
    )
    np.testing.assert_array_equal(
        extract_patches(moved[0], (2, 3), channel_axis=axis), extract_patches(images[0], (2, 3))
    )


@pytest.mark.parametrize(("shape", "axis"), [((3, 32, 32), -1), ((1, 90, 12), "auto")])
def test_flat_samples_with_many_channels_can_be_encoded(shape, axis):
    encoder = small(patch_shape=(1, 2), grid=(1, 1), channel_axis=axis).fit(smooth(2, *shape))
    assert len(encoder.mean_) == 2 * shape[2]


def test_a_subclass_saves_the_state_of_its_base(encoder, sample):
    @dataclass(eq=False, repr=False)
    class Noted(PatchEncoder):
        note: object = print

    state = Noted(**encoder.get_params()).fit([sample]).to_state()
    assert state["settings"] == encoder.to_state()["settings"]


FAR_VALUES = [("f4", -9999), ("f4", 1e9), ("f4", -3.4e38), ("f8", 1e30), ("f8", -1.797e308)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "far"), FAR_VALUES)
@pytest.mark.parametrize("count", [1, 20])
def test_far_pixels_do_not_spoil_what_is_learned_from_the_rest(dtype, far, count):
    digits = load_digits()
    images, labels = digits.images[:600].astype(dtype), digits.target[:600]
    encoder = small(patch_shape=(4, 4), grid=(2, 2), n_patches=15_000)
    floor = encoder.fit(images).variance_floor_
    images[:count, 3, 4] = far
    features = encoder.fit_transform(images)
    assert encoder.variance_floor_ == pytest.approx(floor, rel=0.02)
    assert (
        RidgeClassifier().fit(features[::2], labels[::2]).score(features[1::2], labels[1::2]) > 0.9
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "far"), FAR_VALUES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8", 2e-2)])
def test_a_far_pixel_changes_only_the_patches_that_hold_it(
    every_set, encoder, sample, dtype, far, precision, tolerance
):
    spoiled = sample.astype(dtype)
    spoiled[9, 9] = max(far, -1e100)  # the definition needs its square
    expected = reference.encode(spoiled, encoder), reference.encode(sample, encoder)
    spoiled[9, 9] = far
    features = encoder.set_params(precision=precision).transform(np.stack([spoiled, sample]))
    assert max(map(relative_error, features, expected)) < tolerance


def test_fewer_patches_than_atoms_says_what_to_change():
    with pytest.raises(ValueError, match=r"25 patches are too few.*fewer atoms"):
        small().fit([smooth(10, 10)])


def test_scratch_memory_is_far_below_the_size_of_a_long_sample(encoder):
    sample = np.resize(smooth(40, 99).astype(float), (40, 100_000))
    tracemalloc.start()
    encoder.set_params(n_jobs=1).transform([sample])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sample.nbytes / 4


def test_many_threads_can_share_an_encoder(encoder):
    samples = [smooth(40, width) for width in range(100, 900, 50)]
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda sample: encoder.transform([sample])[0], samples))
    np.testing.assert_array_equal(rows, encoder.transform(samples))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_forked_child_encodes_as_its_parent_did(encoder):
    samples = [smooth(200, 700)]
    expected = encoder.set_params(n_jobs=2).transform(samples)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(encoder.transform, [samples]).get(60), expected
        )


def test_a_grid_search_over_a_pipeline_classifies_digits():
    digits = load_digits()
    pipeline = make_pipeline(small(patch_shape=(4, 4)), RidgeClassifier())
    search = GridSearchCV(pipeline, {"patchencoder__grid": [(1, 1), (2, 2)]}, cv=2)
    assert search.fit(list(digits.images), digits.target).best_score_ > 0.93


def test_the_encoder_loads_no_audio_numba_or_plotting_library():
    code = "import sys; from fastfeat import PatchEncoder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"av", "matplotlib", "numba", "soundfile", "soxr"} & set(loaded)
