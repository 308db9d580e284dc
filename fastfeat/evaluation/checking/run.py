"""Run every check on a data set."""

from __future__ import annotations

import time

from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.checking.cues import cues
from fastfeat.evaluation.checking.descriptions import Descriptions
from fastfeat.evaluation.checking.duplicates import Duplicates
from fastfeat.evaluation.checking.findings import Check
from fastfeat.evaluation.checking.labels import wrong_labels
from fastfeat.evaluation.checking.leaks import leaks
from fastfeat.evaluation.checking.outliers import outliers
from fastfeat.kernels.blas import blas_threads
from fastfeat.parallel.runner import Runner


def check_data(data: Dataset, runner: Runner, seed: int = 0) -> Check:
    """Return the findings. A clip whose class is "" is checked, but has no label to doubt."""
    started = time.perf_counter()
    heard = Descriptions.of(data, runner, seed)
    data, duplicates = heard.data, Duplicates.of(heard, runner)
    runner.release()
    runner.progress("Judging the clips", 0, 1)
    with blas_threads(runner.n_threads):
        doubted = wrong_labels(data, heard.vectors, duplicates.sets)
        findings = [
            *duplicates.findings(heard),
            *doubted,
            *outliers(data, heard.features, duplicates.sets, doubted),
            *leaks(data, duplicates.sets),
            *cues(data, heard.traits),
        ]
    runner.progress("Judging the clips", 1, 1)
    return Check(data, findings, list(runner.skipped.values()), time.perf_counter() - started)
