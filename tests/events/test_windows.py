import numpy as np
import pytest

import fastfeat as ff
from fastfeat.kernels.encoding import FusedEncoder
from tests import sounds

RNG = np.random.default_rng(0)
SONG = np.concatenate([sounds.sound(kind, RNG, 4) for kind in sounds.KINDS]), sounds.RATE


@pytest.mark.parametrize("pooling", ["mean", ("max", "std"), ("std", "mean", "max")])
@pytest.mark.parametrize("stride", [1, 2])
def test_windows_pooled_from_spans_are_those_of_the_patch_encoder(pooling, stride):
    sample = np.random.default_rng(1).random((20, 40 * stride - stride + 4), np.float32)
    options = {"patch_shape": (4, 4), "grid": (3, 1), "pooling": pooling, "stride": stride}
    encoder = ff.PatchEncoder(n_atoms=20, n_patches=500, random_state=0, **options).fit([sample])
    widths, spans = np.array([3, 0, 7, 10, 1, 9, 10]), [(0, 3), (1, 4), (3, 4), (5, 7)]
    edges = np.append(0, widths.cumsum())
    windows = np.array([[(a, b, edges[b] - edges[a]) for a, b in spans]], np.int32)
    rows = encoder.fused().window_features(encoder.fused().span_totals(sample, widths), 20, windows)
    parts = [sample[:, edges[a] * stride : (edges[b] - 1) * stride + 4] for a, b in spans]
    np.testing.assert_allclose(rows, encoder.transform(parts), atol=1e-5)


@pytest.mark.parametrize(("window", "hop"), [(1, 0.5), (0.3, 0.07), (0.05, 1.3), (20, 1)])
def test_windows_lie_on_a_grid_within_the_clip(model, window, hop):
    times, rows = model.encoder_.transform_windows(SONG, window=window, hop=hop)
    starts = np.arange(0, max(0, 12 - window) + 1e-6, hop)
    np.testing.assert_allclose(times, np.c_[starts, np.minimum(starts + window, 12)], atol=1e-6)
    assert rows.shape == (len(starts), len(model.encoder_.get_feature_names_out()))
    assert np.isfinite(rows).all()


def test_a_window_does_not_depend_on_the_hop(model):
    fine, coarse = (model.encoder_.transform_windows(SONG, 1, hop)[1] for hop in (0.05, 1))
    np.testing.assert_allclose(fine[::20], coarse, atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [{}, {"front_end": "mfcc"}, {"grid": [2, 3], "stride": 2}, {"over_median": 1.5}],
    ids=str,
)
def test_a_windows_row_is_most_like_that_of_its_own_sound(settings):
    views = {"views": [{"patch_shape": [4, 4]}]} if settings else {}
    encoder = ff.AudioEncoder(settings=sounds.TINY | views | settings).fit(sounds.clips(3, 0)[0])
    rows = encoder.transform_windows(SONG, window=1, hop=4)[1]
    alone = encoder.transform([(SONG[0][4 * i * SONG[1] :][: SONG[1]], SONG[1]) for i in range(3)])
    assert np.linalg.norm(rows[:, None] - alone, axis=2).argmin(axis=1).tolist() == [0, 1, 2]


def test_each_position_is_encoded_once_however_much_the_windows_overlap(model, monkeypatch):
    counts, real = [], FusedEncoder.span_totals

    def counted(fused, sample, widths):
        counts[-1] += widths.sum()
        return real(fused, sample, widths)

    monkeypatch.setattr(FusedEncoder, "span_totals", counted)
    for hop in (2, 0.02):
        counts.append(0)
        model.encoder_.set_params(n_jobs=1).transform_windows(SONG, window=2, hop=hop)
    assert counts[0] <= counts[1] < 1.05 * counts[0]


@pytest.mark.parametrize("options", [{"window": 0}, {"hop": 0}, {"hop": "1"}, {"window": 1e9}])
def test_a_bad_window_is_refused(model, options):
    with pytest.raises(ff.SettingError, match=next(iter(options))):
        model.encoder_.transform_windows(SONG, **options)
