import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastfeat import mfcc
from fastfeat.cli.music import STYLES, compose


@given(
    st.sampled_from(STYLES),
    st.floats(0.001, 3),
    st.sampled_from([1000, 8000, 22_050, 48_000]),
    st.integers(0, 2**32),
)
def test_a_piece_has_the_length_asked_for_and_depends_only_on_its_seed(style, seconds, rate, seed):
    piece = compose(style, seconds, np.random.default_rng(seed), rate)
    assert (piece.dtype, piece.shape) == (np.float32, (round(seconds * rate),))
    assert 0.01 < np.abs(piece).max() < 1
    np.testing.assert_array_equal(piece, compose(style, seconds, np.random.default_rng(seed), rate))


def test_styles_can_be_told_apart_but_not_by_average_timbre_alone():
    rng = np.random.default_rng(0)
    labels = STYLES * 20
    timbres = [mfcc(compose(style, 3, rng), 22_050).mean(axis=1) for style in labels]
    model = make_pipeline(StandardScaler(), LogisticRegression())
    assert 1.5 / len(STYLES) < cross_val_score(model, timbres, labels).mean() < 0.8


def test_an_unknown_style_is_refused_with_the_real_ones():
    with pytest.raises(ValueError, match="choose from ballad"):
        compose("polka", 1, np.random.default_rng(0))
