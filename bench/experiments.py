"""What the accuracy experiments share: their options, a log that resumes, and their pages."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

from bench.pages import RESULTS, ROOT, markdown, replace_block
from bench.provenance import LIBRARY, Code, is_current, provenance, require_committed
from fastfeat.cli import plots
from fastfeat.cli.options import together
from fastfeat.data.reader import read_dataset
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.settings import resolve
from fastfeat.parallel.cache import digest

NOT_RUN = "not run"
_FIGURES = ("accuracy", "calibration_error", "refused", "mean_average_precision", "auc")

options = together(
    click.argument("data", type=click.Path(exists=True)),
    click.option("--repeats", default=1, help="Seeds for the folds and for what is learned."),
    click.option("--out", type=Path, default=Path("results"), help="Where the runs and plots go."),
    click.option("--publish", is_flag=True, help="Use bench/results, and update docs/."),
)


class Experiment:
    """A data set, the runs made on it so far, and the tables and plots drawn from them.

    A run depends on the benchmark's own file and on `code`; one with no "settings" is a peer's,
    and depends on `peer_code` instead. When publishing, a run from before the last change to
    those paths counts as not made.
    """

    def __init__(
        self,
        name: str,
        data: str,
        out: Path,
        publish: bool,
        code: Code = LIBRARY,
        peer_code: Code | None = None,
    ) -> None:
        self._code, self._peer_code = ((*x, f"bench/{name}.py") for x in (code, peer_code or code))
        if publish:
            require_committed(self._code + self._peer_code)
        self.data = read_dataset(data)
        self.publish = publish
        self.out = RESULTS if publish else out
        self.out.mkdir(parents=True, exist_ok=True)
        names = [Path(str(clip)).name for clip in self.data.clips]
        self._data_key = digest(names, self.data.labels)[:8]
        self._log = self.out / f"{name}.jsonl"
        self._page = self.out / f"{name}.md"
        self._tables: list[str] = []
        self._log.touch()
        rows = list(map(json.loads, self._log.read_text().splitlines()))
        rows = [row for row in rows if not publish or is_current(row, self._code_of(row["run"]))]
        self._rows = {digest(row["run"]): row for row in rows}

    def find(self, run: dict[str, Any]) -> Any:
        """Return a run's result, or None if it has not been made."""
        return self._rows.get(digest({**run, "data": self._data_key}), {}).get("result")

    def has(self, run: dict[str, Any]) -> bool:
        """Tell whether a run has been made."""
        return self.find(run) is not None

    def tried(self, run: dict[str, Any], name: str) -> list[Any]:
        """Return the values of a further key with which a run has been made."""
        values = {row["run"][name] for row in self._rows.values() if name in row["run"]}
        return sorted(value for value in values if self.has({**run, name: value}))

    def result(self, run: dict[str, Any], compute: Callable[[], Any] | None = None) -> Any:
        """Return a run's result. A new one is computed, and saved at once with its provenance."""
        if not self.has(run):
            assert compute
            source = provenance(self._code_of(run))  # first, since the checkout may move on
            started = time.perf_counter()
            row = {"run": {**run, "data": self._data_key}, "result": compute(), **source}
            row["took"] = round(time.perf_counter() - started)  # seconds, for planning a rerun
            line = json.dumps(row)
            self._rows[digest(row["run"])] = json.loads(line)
            with self._log.open("a") as file:
                file.write(f"{line}\n")
            print(line[:300], file=sys.stderr, flush=True)
        return self.find(run)

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Print and save a Markdown table; in docs/ it goes between the comments of its name."""
        text = markdown(header, rows)
        self._tables.append(f"## {name}\n\n{text}\n")
        print(self._tables[-1], flush=True)
        if self.publish:
            replace_block(name, text)
        else:
            self._page.write_text("\n".join(self._tables))

    def figure(self, name: str, figure: Figure) -> None:
        """Save a plot."""
        folder = ROOT / "docs" / "images" if self.publish else self.out
        folder.mkdir(exist_ok=True)
        plots.save(figure, str(folder / f"{name}.png"))

    def _code_of(self, run: Mapping[str, Any]) -> Code:
        return self._code if "settings" in run else self._peer_code


def settings_key(preset: str, overrides: Mapping[str, Any] | None = None) -> str:
    """Return a hash of every setting, so that a changed preset is run anew."""
    return digest(resolve(preset, overrides).to_json())[:8]


def figures(evaluation: Evaluation) -> dict[str, Any]:
    """Return what is kept of an evaluation."""
    return {
        **{name: x for name, x in vars(evaluation.metrics).items() if name in _FIGURES},
        **{f"accuracy_in_{name}": score for name, score in evaluation.degraded.items()},
        "clips": evaluation.n_clips,
        "folds": [round(fold.score, 4) for fold in evaluation.folds],
    }


def cell(results: Mapping[str, Any] | None, name: str, show: Callable[[Any], str]) -> str:
    """Return a table's text for one of the results, which may be missing."""
    return show(results[name]) if results and name in results else NOT_RUN


def percent(shares: Any) -> str:
    """Return the mean of some shares in per cent, with their standard deviation if several."""
    values = 100 * np.ravel(shares)
    spread = f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else ""
    return f"{values.mean():.1f}{spread}"
