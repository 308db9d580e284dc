import doctest

import numpy as np
import pytest
from sklearn.feature_extraction.image import extract_patches_2d

from fastfeat import extract_patches, nearest_centroid, triangle
from fastfeat.patches import encoder, functions, kmeans
from fastfeat.patches.sampling import sample_patches


@pytest.mark.parametrize("module", [encoder, functions, kmeans])
def test_docstring_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 3)])
def test_extracted_patches_are_scikit_learns(shape, stride):
    sample = np.random.default_rng(0).random(shape, np.float32)
    expected = extract_patches_2d(sample, (4, 2)).reshape(6, 10, -1)[:: stride[0], :: stride[1]]
    np.testing.assert_array_equal(extract_patches(sample, (4, 2), stride), np.vstack(expected))


def test_extracted_patches_never_alias_the_sample():
    sample = np.ones((2, 2), np.float32)
    assert not np.shares_memory(extract_patches(sample, (2, 2)), sample)


@pytest.mark.parametrize("function", [nearest_centroid, triangle])
@pytest.mark.parametrize(
    ("points", "centers", "message"),
    [
        ([[np.nan]], [[0]], "X contains NaN"),
        ([[0]], [[np.inf]], "centroids contains NaN or infinity"),
        ([[0, 1]], [[0]], "2 columns"),
        ([0, 1], [[0]], "2-D"),
        ([[1j]], [[0]], "real numbers"),
        ([[0]], np.empty((0, 1)), "at least one row"),
    ],
)
def test_bad_matrices_are_refused(function, points, centers, message):
    with pytest.raises(ValueError, match=message):
        function(points, centers)


def test_every_patch_is_drawn_once_when_there_are_few():
    samples = [np.random.default_rng(0).random(shape, np.float32) for shape in [(4, 5), (7, 3)]]
    expected = np.vstack([extract_patches(sample, (2, 3)) for sample in samples])
    np.testing.assert_array_equal(sample_patches(samples, (2, 3), 1000), expected)


def test_samples_give_patches_in_proportion_to_their_positions():
    patches = sample_patches([np.zeros((101, 101)), np.ones((101, 301))], (2, 2), 4000, 0)
    assert patches.shape == (4000, 4)
    assert patches.mean() == pytest.approx(0.75, abs=0.03)
