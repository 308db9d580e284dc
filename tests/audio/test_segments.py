import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastfeat.audio import salience, segments
from fastfeat.audio.segments import Segment, Span, equal_spans, sliding_spans

RATE = 22_050
sizes = st.integers(1, 400)


def find_sound(samples, rate):
    return segments.find_sound(Span(0, samples), rate)


def blocks(total, size):
    ramp = np.arange(total, dtype=np.float32)
    return [ramp[start : start + size] for start in range(0, total, size)]


@given(total=st.integers(1, 3000), block=sizes, length=st.integers(20, 400))
def test_equal_spans_cover_the_stream_and_leave_no_short_remainder(total, block, length):
    spans = list(equal_spans(blocks(total, block), length))
    assert np.array_equal(np.concatenate([span.samples for span in spans]), np.arange(total))
    assert all(span.samples[0] == span.start for span in spans)
    assert all(min(total, 0.7 * length) <= len(span.samples) <= 2 * length for span in spans)
    whole = equal_spans(blocks(total, total), length)
    assert [span.start for span in whole] == [span.start for span in spans]


@given(total=st.integers(1, 3000), block=sizes, length=sizes, hop=sizes)
def test_sliding_spans_start_every_hop_and_reach_the_end(total, block, length, hop):
    spans = list(sliding_spans(blocks(total, block), length, hop))
    regular = list(range(0, total - length + 1, hop))
    assert [span.start for span in spans][: len(regular)] == regular
    assert len(spans) <= len(regular) + 1
    for span in spans:
        assert np.array_equal(span.samples, span.start + np.arange(min(length, total)))
    assert hop > length or spans[-1].samples[-1] == total - 1


@pytest.mark.parametrize(("gain", "offset"), [(1e-20, 0), (1e20, 0), (1, 0.5)])
def test_level_and_offset_do_not_change_the_sound(gain, offset):
    noise = np.random.default_rng(0).standard_normal(RATE, np.float32) / 10
    changed = find_sound(noise * np.float32(gain) + np.float32(offset), RATE)
    np.testing.assert_allclose(changed.samples, find_sound(noise, RATE).samples, atol=1e-4)


def test_gaps_and_dither_are_dropped():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(RATE, np.float32)
    dither = rng.standard_normal(20 * RATE, np.float32) / 1000
    found = find_sound(np.concatenate([noise, np.zeros(RATE, np.float32), noise, dither]), RATE)
    assert len(found.samples) == 2 * RATE
    assert found.level == 0


@pytest.mark.parametrize("level", [0, 0.25])
def test_a_constant_level_has_no_sound(level):
    assert find_sound(np.full(RATE, level, np.float32), RATE) is None


@given(count=st.integers(1, 500), limit=st.integers(1, 12), lead=st.integers(0, 100))
def test_picks_are_spread_over_the_loud_part(count, limit, lead):
    levels = [-90] * min(lead, count) + [0] * count
    every = [Segment(i - len(levels) + count, 0, x, np.ones(9)) for i, x in enumerate(levels)]
    picks, weights = zip(*salience.chosen(lambda: every, limit)[0], strict=True)
    positions = [pick.start for pick in picks]
    assert len(set(positions)) == min(count, limit)
    assert sum(weights) == pytest.approx(1)
    assert min(positions) >= 0
    assert np.diff([0, *positions, count]).max() <= 2 * count / len(picks)
