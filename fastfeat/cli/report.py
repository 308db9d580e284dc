"""An evaluation as one self-contained HTML page."""

from __future__ import annotations

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from fastfeat import __version__
from fastfeat.cli import plots
from fastfeat.cli.inspecting import listening, setting_lines
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.settings import storable
from fastfeat.storage import replacing

_MISTAKES = 20
_WIDEST_CONFUSION = 100  # classes


def write_report(evaluation: Evaluation, data: str, path: str) -> None:
    """Write the page. `data` names the folder or manifest that was evaluated."""
    environment = Environment(
        loader=PackageLoader("fastfeat.cli", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    pipeline = evaluation.pipeline
    picture = plots.as_bytes(plots.draw(pipeline.features.parts()))
    wrong = [row for row in evaluation.predictions() if row["label"] != row["prediction"]]
    wrong.sort(key=lambda row: row["probability"], reverse=True)
    worst: dict[object, object] = {}
    for row in wrong:  # repeats meet the same clip again
        worst.setdefault((row["path"], row.get("start")), row)
    page = environment.get_template("report.html").render(
        evaluation=evaluation,
        data=data,
        version=__version__,
        names=[str(name) for name in evaluation.classes],
        shows_confusion=len(evaluation.classes) <= _WIDEST_CONFUSION,
        mistakes=list(worst.values())[:_MISTAKES],
        has_atoms=pipeline.settings["features"] == "patches",
        picture=base64.b64encode(picture).decode(),
        listening=listening(pipeline.listener),
        settings=setting_lines(storable(pipeline.settings)),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
