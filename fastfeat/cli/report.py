"""An evaluation or a check as one HTML page, from which its clips can be played."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from fastfeat import __version__
from fastfeat.cli import plots
from fastfeat.cli.inspecting import listening, setting_lines
from fastfeat.cli.players import Player, Players, data_address
from fastfeat.cli.summaries import WIDEST_CONFUSION, by_label, confused_pairs
from fastfeat.cli.terminal import amount
from fastfeat.evaluation.checking.findings import KINDS, Check, label_sets
from fastfeat.evaluation.results import Evaluation, Fold, Prediction
from fastfeat.model.classes import ClassMetrics
from fastfeat.model.events.metrics import EventMetrics
from fastfeat.storage import replacing

Item = TypeVar("Item")

_MISTAKES, _OPEN_ROWS, _SKIPPED = 18, 20, 200
_FINDINGS, _CLIPS_EACH = 36, 3  # of a kind, and of a finding
_CURVES = 600


def write_report(evaluation: Evaluation, data: str, path: str, embed_audio: bool = False) -> None:
    """Write an evaluation's page. `data` names the folder or manifest that was evaluated."""
    clips = (clip for fold in evaluation.folds for clip in fold.held.clips)
    players, encoder = Players(data, clips, path, embed_audio), evaluation.model.encoder
    table, is_tags = by_label(evaluation), evaluation.model.task == "tags"
    predictions = _tag_mistakes(evaluation) if is_tags else evaluation.predictions()
    wrong = sorted(
        (x for x in predictions if x.label != x.prediction), key=lambda x: -x.probability
    )
    found = [one for one in wrong if one.prediction is not None]
    missed_of: dict[object, list[Prediction]] = {}
    for one in (one for one in reversed(wrong) if one.prediction is None):
        missed_of.setdefault(one.label, []).append(one)
    missed = _in_turns(missed_of.values())  # or the commonest label would fill the list
    mistakes, misses = ([(x, players(x.clip)) for x in _distinct(own)] for own in (found, missed))
    matrix, pairs, curves = {}, [], []
    if isinstance(metrics := evaluation.metrics, ClassMetrics):
        names = [str(name) for name in evaluation.model.classes]
        if len(names) <= WIDEST_CONFUSION:
            order = [names.index(row[0]) for row in table.rows]
            matrix = {names[i]: [metrics.confusion[i][j] for j in order] for i in order}
        else:
            examples = {(str(x.label), str(x.prediction)): x.clip for x in reversed(wrong)}
            pairs = [(x, players(examples[x[0], x[1]])) for x in confused_pairs(evaluation).rows]
    elif isinstance(metrics, EventMetrics):
        drawn = [(name, x) for name, x in metrics.labels.items() if x.curve and x.count]
        curves = sorted(drawn, key=lambda pair: -pair[1].count)[:_CURVES]
    _write(
        "report.html",
        evaluation,
        players,
        evaluation=evaluation,
        by_label=table,
        open_rows=_OPEN_ROWS if len(table.rows) > 1.5 * _OPEN_ROWS else len(table.rows),
        matrix=matrix,
        pairs=pairs,
        curves=curves,
        mistakes=mistakes,
        misses=misses,
        has_atoms=any(view.features == "patches" for view in encoder.settings.views),
        picture=data_address("image/png", plots.as_bytes(plots.draw(encoder.parts()))),
        listening=listening(encoder),
        settings=setting_lines(encoder.settings.to_json()),
    )


def write_check_report(check: Check, data: str, path: str, embed_audio: bool = False) -> None:
    """Write a check's page."""
    clips, labels = check.data, label_sets(check.data)
    players = Players(data, clips.clips, path, embed_audio)

    def captioned(row: int) -> tuple[Player, str]:
        fold = clips.folds[row] and f"fold {clips.folds[row]}"
        facts = ["; ".join(labels[row][:_OPEN_ROWS]), clips.splits[row], fold]
        return players(clips.clips[row]), ", ".join(filter(None, facts))

    shown: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    # The kinds take turns, so that each has a share of the room for excerpts.
    for finding in _in_turns(check.of_kind(kind)[:_FINDINGS] for kind in KINDS):
        shown[finding.kind].append((finding, list(map(captioned, finding.rows[:_CLIPS_EACH]))))
    _write("check.html", check, players, check=check, shown=shown)


def _tag_mistakes(evaluation: Evaluation) -> Iterator[Prediction]:
    """Yield a prediction for each wrong tag: with no label if it is false, or none if missed."""
    for fold in evaluation.folds:
        assert isinstance(fold, Fold)
        places = {tag: place for place, tag in enumerate(fold.model.classes.tolist())}
        for one, probabilities in zip(fold.predictions(), fold.answer.probabilities, strict=True):
            for tag in sorted({*one.label} ^ {*one.prediction}):
                label, found = (tag, None) if tag in one.label else (None, tag)
                probability = probabilities[places[tag]] if tag in places else 0.0
                yield replace(one, label=label, prediction=found, probability=probability)


def _in_turns(lists: Iterable[list[Item]]) -> list[Item]:
    return list(filter(None, chain(*zip_longest(*lists))))


def _distinct(mistakes: list[Prediction]) -> list[Prediction]:
    """Return the first few, with each clip once, as repeats meet the same clip again."""
    first: dict[object, Prediction] = {}
    for one in mistakes:
        first.setdefault(one.clip, one)
    return list(first.values())[:_MISTAKES]


def _write(template: str, result: Evaluation | Check, players: Players, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("fastfeat.cli", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"amount": amount, "percent": "{:.1%}".format, "public": players.public}
    page = environment.get_template(template).render(
        data=players.public(players.data),
        embed_audio=players.embeds,
        skipped=result.skipped,
        most_skipped=_SKIPPED,
        seconds=result.seconds,
        version=__version__,
        **values,
    )
    with replacing(players.report) as file:
        file.write(page.encode(errors="backslashreplace"))
