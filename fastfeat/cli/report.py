"""An evaluation as one self-contained HTML page."""

from __future__ import annotations

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from fastfeat import __version__
from fastfeat.cli import plots
from fastfeat.cli.inspecting import listening, setting_lines
from fastfeat.cli.summaries import by_label, confused_pairs, findings
from fastfeat.evaluation.results import Evaluation
from fastfeat.storage import replacing

_MISTAKES = 20
_WIDEST_CONFUSION = 30  # classes


def write_report(evaluation: Evaluation, data: str, path: str, embed_audio: bool = False) -> None:
    """Write the page. `data` names the folder or manifest that was evaluated."""
    environment = Environment(
        loader=PackageLoader("fastfeat.cli", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["labels"] = lambda x: "; ".join(map(str, x)) if isinstance(x, tuple) else x
    encoder = evaluation.model.encoder
    picture = plots.as_bytes(plots.draw(encoder.parts()))
    wrong = [one for one in evaluation.predictions() if one.label != one.prediction]
    wrong.sort(key=lambda one: one.probability, reverse=True)
    worst: dict[object, object] = {}
    for row in (one.to_json() for one in wrong):  # repeats meet the same clip again
        worst.setdefault((row["path"], row.get("start")), row)
    has_classes = evaluation.model.task == "classes"
    page = environment.get_template("report.html").render(
        evaluation=evaluation,
        metrics=evaluation.metrics,
        data=data,
        findings=findings(evaluation),
        by_label=by_label(evaluation),
        pairs=confused_pairs(evaluation) if has_classes else None,
        has_classes=has_classes,
        version=__version__,
        names=[str(name) for name in evaluation.model.classes],
        shows_confusion=len(evaluation.model.classes) <= _WIDEST_CONFUSION,
        mistakes=list(worst.values())[:_MISTAKES],
        has_atoms=any(view.features == "patches" for view in encoder.settings.views),
        picture=base64.b64encode(picture).decode(),
        listening=listening(encoder),
        settings=setting_lines(encoder.settings.to_json()),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
