import numpy as np
import pytest
import sed_eval
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from fastfeat import Event
from fastfeat.model.events.metrics import EventMetrics, Scanned
from fastfeat.model.events.peaks import PeakFinder

THRESHOLDS = {"a": 0.5, "b": 0.3}
events = st.lists(
    st.builds(
        lambda start, length, *rest: Event(start / 4, (start + length) / 4, *rest),
        *(st.integers(0, 80), st.integers(1, 12), st.sampled_from("ab"), st.floats(0, 1)),
    ),
    min_size=1,
    max_size=12,
)


def scored(truth, found, seconds=3600):
    return EventMetrics.of([Scanned("x.wav", truth, found, seconds, THRESHOLDS)])


@given(st.lists(st.tuples(events, events), min_size=1, max_size=3))
def test_the_f1_of_seconds_is_sed_evals(recordings):
    def rows(events):
        return [{"onset": x.start, "offset": x.end, "event_label": x.label} for x in events]

    scanned = [Scanned("x.wav", *pair, 25, THRESHOLDS) for pair in recordings]
    theirs = sed_eval.sound_event.SegmentBasedMetrics(["a", "b"], time_resolution=1.0)
    for one in scanned:
        theirs.evaluate(rows(one.truth), rows(one.given()))
    expected = np.nan_to_num(theirs.results_overall_metrics()["f_measure"]["f_measure"])
    assert EventMetrics.of(scanned).segment_f1 == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), min_size=1, max_size=20))
def test_the_average_precision_is_scikit_learns(cases):
    hits, levels = zip((True, 5), *cases, strict=True)
    found = [Event(10 * i, 10 * i + 1, "a", level / 10) for i, level in enumerate(levels)]
    truth = [event for event, is_hit in zip(found, hits, strict=True) if is_hit]
    assert scored(truth, found).score == pytest.approx(average_precision_score(hits, levels))


def test_a_detection_finds_one_event_and_a_repeat_is_no_false_alarm():
    truth = [Event(0, 4, "a"), Event(10, 11, "a"), Event(11.2, 12, "a"), Event(50, 51, "a")]
    found = [Event(0, 1, "a"), Event(2, 3, "a"), Event(10, 12, "a"), Event(20, 21, "a")]
    found += [Event(40, 60, "a"), Event(0, 1, "b"), Event(50, 51, "a", 0.4)]
    metrics = scored(truth, found, seconds=1800)
    assert (metrics.precision, metrics.recall) == (2 / 5, 2 / 4)
    assert metrics.false_alarms_per_hour == 6
    assert [tuple(x) for x in metrics.labels["a"].curve] == [(1, 0.5, 0.5, 4), (0.4, 0.6, 0.75, 4)]
    assert metrics.labels["b"].average_precision is None


@given(st.lists(st.floats(-0.25, 1.25, width=32), min_size=2, max_size=60), st.data())
def test_peaks_do_not_overlap_or_depend_on_how_scores_arrive(values, data):
    scores = np.array(values, np.float32)[:, None]
    cuts = sorted(data.draw(st.sets(st.integers(1, len(values) - 1))))
    whole, cut = PeakFinder(1), PeakFinder(1)
    peaks = whole.push(scores) + whole.close()
    assert [x for part in np.split(scores, cuts) for x in cut.push(part)] + cut.close() == peaks
    times = [time for peak in peaks for time in peak[:2]]
    assert times == sorted(times)
    if (highest := np.convolve(values, [0.25, 0.5, 0.25]).max()) > 0.1:
        assert max(peak.height for peak in peaks) == pytest.approx(highest, abs=1e-6)
