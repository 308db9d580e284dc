import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from fastfeat.search import ranking
from fastfeat.search.vectors import Query, as_codes


def stretches(vectors, times, query):
    """Each stretch of one clip, the slow way."""
    for first in range(len(times)):
        last = first
        while last + 1 < min(len(times), first + query.n_segments):
            if times[last + 1, 0] - times[last, 1] > query.longest_gap:
                break
            last += 1
        nearest = (query.vectors @ vectors[first : last + 1].T).max(axis=1)
        yield (times[first, 0], times[last, 1]), query.weights @ nearest


@given(
    counts=st.lists(st.integers(1, 40), min_size=1, max_size=12),
    length=st.integers(1, 50),
    top=st.integers(1, 15),
    seed=st.integers(0, 99),
)
def test_the_hits_are_those_of_trying_every_stretch(monkeypatch, counts, length, top, seed):
    monkeypatch.setattr(ranking, "_BLOCK_ROWS", 16)
    monkeypatch.setattr(ranking, "_WIDENED_ROWS", 5)
    rng = np.random.default_rng(seed)
    vectors = [normalize(rng.standard_normal((count, 16))) for count in counts]
    starts = [np.cumsum(rng.choice([1.0, 1, 1, 1, 2, 9], count)) for count in counts]
    times = [np.c_[own, own + 1] for own in starts]
    asked = np.float32(normalize(rng.standard_normal((min(length, 8), 16))))
    query = Query(asked, np.float32(rng.dirichlet(np.ones(len(asked)))), length, 1.0)

    segments = ranking.Segments(np.array(counts), np.vstack(times), as_codes(np.vstack(vectors)))
    hits = list(segments.best(query, top))

    every = [dict(stretches(*clip, query)) for clip in zip(vectors, times, strict=True)]
    best = [max(own.values()) for own in every]
    assert [hit[3] for hit in hits] == pytest.approx(sorted(best)[::-1][:top], abs=1e-4)
    assert len({hit[0] for hit in hits}) == len(hits)
    for clip, start, end, similarity in hits:
        assert similarity == pytest.approx(every[clip][start, end], abs=1e-4)
        assert similarity == pytest.approx(best[clip], abs=1e-4)
