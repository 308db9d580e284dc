"""Traits of the recording that give a label away, so that a model need not learn the sound."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.checking.descriptions import Traits
from fastfeat.evaluation.checking.findings import Finding, label_sets, listed
from fastfeat.model.tags import TagTargets

Mask = NDArray[np.bool_]

_MOST_VALUES, _MOST_LIMITS = 8, 60
_FEWEST_CLIPS = 4
_CHANCE = 0.01
# The least share of a label's clips that have the cue, and the most of the rest. Length, level and
# treble also differ by nature, so they must divide the labels more cleanly than a format.
_FORMAT_SHARES, _MEASURE_SHARES = (0.5, 0.1), (0.8, 0.1)


class _Trait(NamedTuple):
    field: str
    name: str
    advice: str
    wording: str  # of a value, or of being below a limit
    above: str = ""  # of being above one
    gap: float = 0  # the least ratio between the medians on the two sides of a limit


_ALIKE = "Convert all the clips alike, or add clips of each kind to every label"
_TRAITS = (
    _Trait("rate", "sample rate", "Resample all the clips to the lowest rate", "are at {:,} Hz"),
    _Trait("codec", "codec", _ALIKE, "are {}"),
    _Trait("channels", "number of channels", _ALIKE, "have {}"),
    _Trait(
        "seconds",
        "length",
        "Unless the sounds differ so by nature, cut all the clips to like lengths",
        "are shorter than {:.3g} s",
        "are longer than {:.3g} s",
        gap=1.4,
    ),
    _Trait(
        "level",
        "level",
        "fastfeat ignores level, but if the sources differ, add clips from each to every label",
        "peak below {:.0f} dB",
        "peak above {:.0f} dB",
        gap=4,
    ),
    _Trait(
        "treble",
        "lost treble",
        "Unless the sounds differ so by nature, find the originals, or filter all the clips alike",
        "hold nothing above {:,.0f} Hz",
        gap=1.2,
    ),
)


@dataclass(frozen=True)
class _Division:
    """Some labels whose clips have a cue, which the rest lack."""

    rows: list[int]
    strength: float
    text: str


def cues(data: Dataset, traits: Sequence[Traits]) -> list[Finding]:
    """Return a finding for each trait that divides the labels, the cleanest division first."""
    labels = label_sets(data)
    rows = np.flatnonzero([data.task != "classes" or bool(own) for own in labels])
    if len({labels[row] for row in rows}) < 2:
        return []
    targets, ranked = TagTargets.of([labels[row] for row in rows]), []
    for trait in _TRAITS:
        values = np.array([getattr(traits[row], trait.field) for row in rows.tolist()])
        tests = (_limits if trait.gap else _values)(trait, values, targets)
        shares = _MEASURE_SHARES if trait.gap else _FORMAT_SHARES
        found = list(filter(None, (_division(*test, targets, *shares) for test in tests)))
        found.sort(key=lambda one: (-one.strength, len(one.rows)))
        if trait.gap:
            del found[1:]
        elif found[1:] and sum(len(one.rows) for one in found) > 0.9 * len(rows):
            found.remove(max(found[::-1], key=lambda one: len(one.rows)))  # it is just the rest
        if found:
            texts = "; ".join(one.text for one in found)
            message = f"The {trait.name} gives labels away: {texts}. {trait.advice}."
            clips = [int(rows[index]) for one in found for index in one.rows]
            ranked.append((found[0].strength, Finding("cue", clips, message)))
    return [finding for _, finding in sorted(ranked, key=lambda pair: -pair[0])]


def _values(trait: _Trait, values: NDArray[Any], _: TagTargets) -> Iterator[tuple[Mask, str]]:
    for value, _count in Counter(values.tolist()).most_common(_MOST_VALUES):
        yield values == value, trait.wording.format(value)


def _limits(trait: _Trait, values: NDArray[Any], targets: TagTargets) -> Iterator[tuple[Mask, str]]:
    """Yield the clips on either side of the far ends of each label's values."""
    columns = targets.present.tocsc()
    each = [values[own] for own in np.split(columns.indices, columns.indptr[1:-1])]
    sizes = 10 ** (values / 20) if trait.field == "level" else values
    for sign, wording in (
        ((1, trait.wording), (-1, trait.above)) if trait.above else [(1, trait.wording)]
    ):
        ends = np.unique([np.quantile(sign * own, [0.8, 0.9, 1], method="higher") for own in each])
        # The extremes are the likeliest to stand apart, so they are all tried.
        for end in np.union1d(ends[:_MOST_LIMITS], ends[:: -(-len(ends) // _MOST_LIMITS)]):
            has = sign * values <= end
            if has.all():
                continue
            if (np.median(sizes[~has]) / np.median(sizes[has])) ** sign >= trait.gap:
                margin = min((sign * values[~has]).min() - end, 0.1 * abs(end)) / 2
                yield has, wording.format(sign * (end + margin))


def _division(
    has: Mask, wording: str, targets: TagTargets, least: float, most: float
) -> _Division | None:
    """Return the labels that a cue marks, if it does so cleanly and not by chance."""
    sizes = targets.present.sum(axis=0)
    is_marked = (has @ targets.present >= least * sizes) & (sizes >= _FEWEST_CLIPS)
    inside = targets.present @ is_marked > 0
    if not inside.any() or np.count_nonzero(~inside) < _FEWEST_CLIPS or has[~inside].mean() > most:
        return None
    rows = np.flatnonzero(has & inside)
    if 3 * len(rows) < has.sum():  # among very many labels, a small share of the rest is a crowd
        return None
    # Fisher's exact test, allowing for all the ways to choose that many labels.
    chance = scipy.stats.hypergeom.logsf(len(rows) - 1, len(has), has.sum(), inside.sum())
    if chance + math.log(math.comb(len(sizes), int(is_marked.sum()))) > math.log(_CHANCE):
        return None
    own, other = has[inside].mean(), has[~inside].mean()
    names = listed(targets.classes[is_marked])
    text = f"{own:.0%} of the clips of {names} {wording}, against {other:.0%} of the rest"
    return _Division(rows.tolist(), own - other, text)
