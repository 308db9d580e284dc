import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastfeat import PatternCNN
from fastfeat.cnn.plain import PlainNetwork
from fastfeat.errors import SettingError
from fastfeat.kernels.dispatch import runnable_sets
from fastfeat.storage import read_model
from tests.cnn.interrupts import ctrl_c, ctrl_c_as_a_thread_starts
from tests.cnn.reference import forward

WIDE = {
    "maps": (64, 64),
    "widths": 3,
    "hops": (1, 2),
    "n_frames": 40,
    "centering": 0.8,
    "activation": "relu",
    "pooling": ("mean", "std"),
    "dropout": 0.2,
    "optimizer": "adam",
    "schedule": "cosine",
    "band_shift": 1,
    "time_stretch": 0.1,
    "max_epochs": 3,
}


def ripples(n=30, frames=400, seed=0):
    """Noisy waves of any phase, whose period tells the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    phases = np.arange(frames) / np.array([2, 4, 8])[y, None] + rng.uniform(0, 7, (n, 1))
    return np.sin(phases)[:, None] + rng.normal(size=(n, 13, frames)), np.array(["a", "b", "c"])[y]


def fit(X, y, **settings):
    return PatternCNN(**{"random_state": 0, "max_epochs": 3, **settings}).fit(X, y)


def weights(model):
    return np.concatenate([array.ravel() for array in model.kernels_ + model.biases_])


@pytest.fixture(scope="module", params=[{}, WIDE], ids=["paper", "wide"])
def model(request):
    return fit(*ripples(), **request.param)


@parametrize_with_checks(
    [
        PatternCNN(
            8, widths=2, hops=1, n_frames=2, optimizer="adam", learning_rate=0.03, max_epochs=30
        )
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows change the batches"
    },
)
def test_it_is_a_scikit_learn_classifier_and_transformer(estimator, check):
    check(estimator)


def test_the_defaults_are_the_network_of_the_paper():
    model = fit(*ripples())
    assert [k.shape for k in model.kernels_] == [(3, 10, 13), (15, 10, 3), (65, 10, 15), (3, 1, 65)]
    X, _ = ripples(2, 190)
    assert [model.transform(X, layer=i).shape[1] for i in range(3)] == [3 * 46, 15 * 10, 65]


@pytest.mark.parametrize("settings", [{"max_epochs": 100}, {**WIDE, "max_epochs": 10}])
def test_it_learns_patterns_that_hold_on_unseen_samples(settings):
    model = fit(*ripples(60, 800), **settings)
    assert model.score(*ripples(seed=1)) > 0.9
    assert model.error_curve_[-1] < 0.1 < model.error_curve_[0]


def test_every_layer_matches_the_float64_reference(model):
    X, _ = ripples(19, model.n_frames, seed=1)
    standard = (X - model.mean_[:, None]) / model.scale_[:, None]
    hidden, logits = forward(model, model.kernels_, model.biases_, standard)
    np.testing.assert_allclose(model.logits(X), logits, atol=1e-5)
    np.testing.assert_allclose(model.transform(X), hidden[-1], atol=1e-5)
    for layer, expected in enumerate(hidden):
        np.testing.assert_allclose(model.transform(X, layer=layer), expected, atol=1e-5)


def test_long_samples_average_half_overlapping_windows_and_short_ones_repeat(model):
    size = model.n_frames
    long = ripples(1, 150 * size)[0][0]
    windows = [long[:, start : start + size] for start in range(0, 149 * size + 1, size // 2)]
    expected = [model.logits(windows).mean(0), *model.logits([np.tile(long[:, :10], size // 10)])]
    np.testing.assert_allclose(model.logits([long, long[:, :10]]), expected, atol=1e-5)


def test_a_seed_gives_the_same_bits_on_any_number_of_threads():
    X, y = ripples()
    settings = {**WIDE, "batch_size": 44}
    first, *others = (weights(fit(X, y, **settings, n_jobs=n)) for n in (1, 1, 2, 3))
    for other in others:
        np.testing.assert_array_equal(other, first)
    assert not np.array_equal(weights(fit(X, y, **settings, random_state=1)), first)


def test_training_and_prediction_use_the_kernel_set_that_is_asked_for(model, monkeypatch):
    X, y = ripples()
    expected = model.logits(X)
    for name in runnable_sets():
        monkeypatch.setenv("FASTFEAT_ISA", name)
        np.testing.assert_allclose(fit(X, y, **model.get_params()).logits(X), expected, atol=1e-3)
    monkeypatch.setenv("FASTFEAT_ISA", "mmx")
    for use in (lambda: fit(X, y), lambda: model.logits(X)):
        with pytest.raises(SettingError, match="FASTFEAT_ISA"):
            use()


def test_a_new_process_finds_the_loops_in_the_cache(model):
    model.logits(ripples()[0])
    script = """
import numpy as np, fastfeat
from fastfeat.cnn.loops import infer, train
X = np.ones((2, 13, 190))
fastfeat.PatternCNN(max_epochs=1).fit(X, [0, 1]).predict(X)
assert all(loop.__wrapped__.stats.cache_hits for loop in (infer, train))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_many_threads_may_train_and_predict_at_once(model):
    X, y = ripples()
    with ThreadPoolExecutor(4) as pool:
        twins = pool.map(lambda _: fit(X, y, **model.get_params()), range(3))
        answers = pool.map(model.logits, [X] * 6)
        assert all(np.array_equal(weights(twin), weights(model)) for twin in twins)
        assert all(np.array_equal(answer, model.logits(X)) for answer in answers)


def test_the_dtype_order_offset_and_scale_of_the_input_do_not_matter():
    X, y = ripples()
    X = np.rint(8 * X)
    X[:, 0] = 5  # a constant bin
    expected = fit(X, y).logits(X)
    for same in (X.astype(np.float16), X.astype(np.int8), np.asfortranarray(X), 1e12 + 1e3 * X):
        same.flags.writeable = False
        np.testing.assert_allclose(fit(list(same), y).logits(same), expected, atol=2e-3)


def test_sample_weights_settle_a_conflict_of_labels():
    X = ripples(1, 190)[0].repeat(2, axis=0)
    model = PatternCNN(random_state=0).fit(X, [0, 1], sample_weight=[1, 3])
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.25, 0.75]], atol=0.01)
    assert model.logits(X).shape == (2, 2)


def test_on_epoch_hears_the_curves_that_are_kept():
    heard = []
    model = PatternCNN(max_epochs=3).fit(*ripples(), on_epoch=lambda *news: heard.append(news))
    assert heard == list(zip([1, 2, 3], model.loss_curve_, model.error_curve_, strict=True))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("rate", [1e3, 1e38])
def test_divergence_is_an_error_and_leaves_no_model(activation, rate):
    model = PatternCNN(activation=activation, learning_rate=rate, random_state=0)
    with pytest.raises(ValueError, match=r"diverged in epoch .* learning_rate below"):
        model.fit(*ripples())
    assert not hasattr(model, "kernels_")


def test_ctrl_c_is_felt_within_an_epoch_on_one_thread(monkeypatch):
    monkeypatch.setattr("fastfeat.cnn.training._COST_OF_A_CALL", 1)
    monkeypatch.setattr("fastfeat.cnn.training.train", Mock(side_effect=[None, KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        fit(*ripples(), **{**WIDE, "max_epochs": 1}, n_jobs=1)


@pytest.mark.parametrize("interrupt", [ctrl_c, ctrl_c_as_a_thread_starts])
def test_ctrl_c_stops_the_training_threads(interrupt):
    with interrupt():
        fit(*ripples(), **WIDE, n_jobs=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"maps": ()}, "maps"),
        ({"maps": (3, 0, 4)}, "maps"),
        ({"maps": (10**5, 10**5, 3)}, "limit"),
        ({"widths": (10, 10)}, "widths must be a list of 3 values"),
        ({"hops": 1.5}, "hops"),
        ({"n_frames": 100}, "convolution 3 is 10 wide but its input has 4 frames"),
        ({"pooling": "median"}, "mean, max, std"),
        ({"pooling": ("max", "max")}, "pooling"),
        ({"activation": "gelu"}, "activation"),
        ({"dropout": 1}, "dropout"),
        ({"layer": 3}, "layer .* -3 to 2"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"maps": (3, (4, 5))}, "maps"),
        ({"momentum": 1.0}, "momentum must be below 1"),
        ({"centering": np.nan}, "centering"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"optimizer": None}, "optimizer"),
        ({"schedule": "linear"}, "constant, cosine"),
        ({"max_epochs": 2.5}, "max_epochs"),
        ({"band_shift": -1}, "band_shift"),
        ({"random_state": "seven"}, "random_state"),
    ],
)
def test_bad_settings_are_found_without_data(settings, message):
    with pytest.raises(SettingError, match=message):
        PatternCNN(**settings).check_settings()


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (np.ones((12, 200)), r"sample 1 has the shape \(12, 200\)"),
        (np.ones((13, 0)), "sample 1"),
        (np.full((13, 200), np.nan), "NaN"),
        (np.full((13, 200), np.inf), "infinity"),
        (np.ones((13, 200), complex), "real numbers"),
    ],
)
def test_bad_samples_are_refused(model, sample, message):
    X = [np.ones((13, 200)), sample]
    with pytest.raises(ValueError, match=message):
        fit(X, [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_the_plain_network_learns_what_the_estimator_does(model):
    X, y = ripples()
    codes = np.unique(y, return_inverse=True)[1]
    plain = PlainNetwork(**model.get_params()).learn(list(X), 2 * codes, np.ones(len(X)))
    np.testing.assert_array_equal(plain.transform(X), model.transform(X))
    assert plain.to_state()["classes"] == [0, 2, 4]


def test_the_plain_network_loads_without_numba_and_runs_without_scikit_learn(model, tmp_path):
    model.save(tmp_path / "net.ffm")
    script = """
import sys, numpy as np
from fastfeat.cnn.plain import PlainNetwork
from fastfeat.kernels.dispatch import runnable_sets
from fastfeat.storage import read_model
network = PlainNetwork.from_state(read_model(sys.argv[1])[1])
assert "numba" not in sys.modules
print(network.transform([np.eye(13)])[0].tolist())
assert "sklearn" not in sys.modules
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "net.ffm"], text=True
    )
    assert output.strip() == str(model.transform([np.eye(13)])[0].tolist())


def test_saving_and_pickling_keep_every_bit(model, tmp_path):
    X, _ = ripples()
    model.save(tmp_path / "net.ffm")
    state = read_model(tmp_path / "net.ffm")[1]
    assert "n_jobs" not in state["settings"]
    for twin in (PatternCNN.from_state(state), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.logits(X), model.logits(X))
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))
        assert (twin.get_params(), twin.error_curve_) == (model.get_params(), model.error_curve_)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["settings"].update(widths=2),
        lambda state: state["settings"].update(hops=-1),
        lambda state: state["settings"].update(n_frames=2**30),
        lambda state: state["classes"].pop(),
        lambda state: state.update(classes=["a", "a", "b"]),
        lambda state: state["layers"].pop(),
        lambda state: state["layers"][0].update(biases=state["layers"][0]["biases"] * np.nan),
        lambda state: state.update(scale=state["scale"] * 0),
        lambda state: state.update(mean=state["mean"][1:], scale=state["scale"][1:]),
    ],
)
def test_a_damaged_state_is_refused(model, damage):
    state = model.to_state()
    damage(state)
    with pytest.raises(ValueError):
        PatternCNN.from_state(state)
