"""Every kernel set against the float64 definition."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastfeat import PatchEncoder
from fastfeat.kernels import distances, encoding, tasks
from fastfeat.kernels.dispatch import kernels
from tests import reference
from tests.reference import relative_error

pytestmark = pytest.mark.usefixtures("every_set")

POOLING = ("mean", "std", "max")
TOLERANCES = {"float32": (1e-5, 1e-3, 1e-3), "int8": (5e-3, 2e-2, 5e-2)}
LAYOUTS = {
    "plain": lambda sample: sample,
    "fortran": np.asfortranarray,
    "reversed": lambda sample: sample[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda sample: np.repeat(sample, 2, axis=1)[:, ::2],
    "swapped": lambda sample: sample.astype(sample.dtype.newbyteorder()),
    "unaligned": lambda sample: np.frombuffer(
        b"0" + sample.tobytes(), sample.dtype, offset=1
    ).reshape(sample.shape),
    "float64": lambda sample: sample.astype(np.float64),
}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def made_up(n_atoms, n_components, patch_shape, channels=1, floor=0.1, **settings):
    size = np.prod(patch_shape) * channels
    return PatchEncoder.from_arrays(
        dictionary=noise(n_atoms, n_components, seed=1) * np.linspace(0.3, 1, n_atoms)[:, None],
        projection=noise(n_components, size, seed=2) / np.sqrt(size),
        mean=0.1 * noise(size, seed=3),
        variance_floor=floor,
        patch_shape=patch_shape,
        **{"pooling": POOLING, "grid": (1, 1), **settings},
    )


def assert_agrees(encoder, sample):
    actual = encoder.transform([sample]).reshape(3, -1)
    expected = reference.encode(sample, encoder).reshape(3, -1)
    for ours, true, tolerance in zip(actual, expected, TOLERANCES[encoder.precision], strict=True):
        assert np.linalg.norm(ours - true) <= tolerance * np.linalg.norm(true) + 1e-6


def pairs(most, least=1):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@given(
    n_atoms=st.integers(1, 100),
    n_components=st.integers(1, 70),
    patch_shape=pairs(7),
    channels=st.integers(1, 3),
    stride=pairs(4),
    spare=pairs(40),
    grid=pairs(3),
    layout=st.sampled_from(list(LAYOUTS)),
    activation=st.sampled_from(["triangle", "threshold", "hard"]),
)
def test_float32_agrees_on_any_shape(
    n_atoms, n_components, patch_shape, channels, stride, spare, grid, layout, activation
):
    shape = np.add(patch_shape, np.multiply(np.subtract(grid, 1), stride)) + spare - 1
    sample = LAYOUTS[layout](noise(*shape, channels))
    settings = {"stride": stride, "grid": grid, "activation": activation}
    encoder = made_up(n_atoms, n_components, patch_shape, channels, **settings)
    np.testing.assert_allclose(
        encoder.transform([sample])[0], reference.encode(sample, encoder), atol=1e-3
    )


@given(
    n_atoms=st.integers(20, 140),
    n_components=st.integers(12, 70),
    patch_shape=pairs(11, least=5),
    stride=pairs(2),
    rows=st.integers(1, 70),
    activation=st.sampled_from(["triangle", "threshold"]),
    precision=st.sampled_from(["int8", "int8", "float32"]),
)
def test_cells_of_a_thousand_positions_meet_the_tolerances(
    n_atoms, n_components, patch_shape, stride, rows, activation, precision
):
    shape = np.add(patch_shape, np.multiply((rows - 1, 1000 // rows), stride))
    settings = {"stride": stride, "activation": activation, "precision": precision}
    assert_agrees(made_up(n_atoms, n_components, patch_shape, **settings), noise(*shape))


@given(n_components=st.integers(16, 100), spike=st.sampled_from([0, 30]))
def test_pairing_words_changes_no_integer_and_floats_only_by_rounding(
    monkeypatch, n_components, spike
):
    def features(precision, pair):
        monkeypatch.setattr(encoding, "has_spare_adders", lambda: pair)
        encoder = made_up(70, n_components, (10, 10), precision=precision)
        encoder.dictionary_[:, 1::16] *= 1 + spike  # so that bytes reach their limits
        encoder.projection_[::16] *= 1 + spike
        return encoder.transform([noise(30, 30)])

    np.testing.assert_array_equal(features("int8", True), features("int8", False))
    assert relative_error(features("float32", True), features("float32", False)) < 1e-5


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("n_atoms", "n_components", "patch_shape", "shape"),
    [(2100, 100, (10, 10), (40, 42)), (64, 512, (512, 1), (512, 1000))],
)
def test_large_dictionaries_and_full_height_patches_agree(
    n_atoms, n_components, patch_shape, shape, precision
):
    assert_agrees(made_up(n_atoms, n_components, patch_shape, precision=precision), noise(*shape))


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("float32", 1e6, 1),
        ("float32", 0, 1e30),
        ("float32", 0, 1e-30),
        ("float64", -1e12, 1),
        ("float64", 1e110, 1e100),
        ("float16", 0, 1),
        ("longdouble", 0, 1),
        ("uint8", 128, 20),
        ("int64", 2**45, 100),
    ],
)
def test_any_type_offset_and_scale_agrees(dtype, offset, scale, precision):
    sample = (noise(40, 40).astype(float) * scale + offset).astype(dtype)
    sample.flags.writeable = False
    assert_agrees(made_up(40, 20, (5, 5), floor=0.1 * scale**2, precision=precision), sample)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_quiet_parts_keep_their_accuracy_beside_loud_and_constant_ones(precision):
    sample = noise(40, 60)
    sample[:10] = 1e4 + 1e3 * sample[:10]
    sample[10:18], sample[14, ::9] = -80, 0
    assert_agrees(made_up(40, 20, (6, 6), precision=precision), sample)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_constant_sample_agrees_when_its_patch_is_an_atom(precision):
    encoder = made_up(64, 40, (7, 7), precision=precision)
    encoder.dictionary_[0] = -encoder.projection_ @ encoder.mean_
    assert_agrees(encoder, np.full((40, 40), -80))


def test_int8_stays_finite_where_a_patch_is_an_atom():
    sample = noise(8, 39)
    settings = {"learner": "random", "precision": "int8", "grid": (1, 1), "random_state": 0}
    encoder = PatchEncoder(32, (8, 8), pooling="max", **settings).fit([sample])
    assert relative_error(encoder.transform([sample])[0], reference.encode(sample, encoder)) < 5e-2


@pytest.mark.parametrize("precision", TOLERANCES)
def test_hard_activation_tells_apart_atoms_that_int8_cannot(precision):
    encoder = made_up(300, 40, (7, 7), activation="hard", precision=precision, pooling="mean")
    assert distances.search_form(300, 40) == "int8"
    encoder.dictionary_[150:] = encoder.dictionary_[:150] + 2e-3 * noise(150, 40)
    sample = noise(26, 26)
    misplaced = np.abs(encoder.transform([sample])[0] - reference.encode(sample, encoder)).sum()
    assert misplaced * 400 / 2 < 1.5


@given(
    width=st.integers(5, 90),
    window=st.integers(3, 40),
    hop=st.integers(1, 50),
    grid=pairs(3),
    task=st.sampled_from([1, 2**17, 2**30]),
)
def test_windows_agree_however_the_work_is_cut(monkeypatch, width, window, hop, grid, task):
    monkeypatch.setattr(tasks, "LONG_TASK", task)
    tasks.cut_strips.cache_clear()
    encoder, sample = made_up(9, 5, (2, 3), grid=grid, n_jobs=3), noise(11, width)
    actual = encoder.transform_windows(sample, window, hop)
    tasks.cut_strips.cache_clear()
    expected = reference.encode_windows(sample, encoder, window, hop)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(
    shape=st.tuples(st.integers(14, 70), st.integers(8, 70)),
    window=st.none() | st.integers(2, 40),
    hop=st.integers(1, 50),
    stride=pairs(2),
)
def test_a_plain_sample_gets_the_same_bits_without_checks_or_tasks(shape, window, hop, stride):
    fitted, sample = made_up(130, 16, (4, 5)), noise(*shape)
    recipe = encoding.Recipe((4, 5), stride, (6, 2), POOLING, "triangle", 0, "int8")
    fused = encoding.FusedEncoder(recipe, fitted.dictionary_, fitted.projection_, fitted.mean_, 0.1)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fused)).encode_plain(sample, window, hop),
        fused.encode([sample[None, :, :, None]], window, hop, 2),
    )


def test_atoms_of_several_channels_refuse_a_plain_sample():
    recipe = encoding.Recipe((2, 2), (1, 1), (1, 1), POOLING, "triangle", 0, "float32")
    fused = encoding.FusedEncoder(recipe, noise(5, 4), noise(4, 12), noise(12), 0.1)
    with pytest.raises(ValueError, match="3 channels"):
        fused.encode_plain(noise(9, 9))


@pytest.mark.parametrize("n_atoms", [128, 170, 256])
@pytest.mark.parametrize("rows", [6, 15, 37, 62, 181])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_short_cells_of_small_patches_agree(n_atoms, rows, precision):
    settings = {"grid": (6, 1), "pooling": ("mean", "std"), "precision": precision}
    encoder, sample = made_up(n_atoms, 24, (5, 5), **settings), noise(rows + 4, 40)
    error = relative_error(encoder.transform([sample])[0], reference.encode(sample, encoder))
    assert error < {"float32": 1e-5, "int8": 2e-2}[precision]


def test_elements_more_than_2_to_the_31_apart_are_found():
    try:
        sample = np.zeros((9, 2**28 + 64), np.float32)[:, -140:]  # pages stay untouched
    except MemoryError:
        pytest.skip("cannot reserve 9 GB of address space")
    sample[:] = noise(9, 140)
    assert_agrees(made_up(10, 4, (2, 2)), sample)


def test_a_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        kernels().Packed(np.empty((2**55, 0), np.float32), "float32")
