import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from threadpoolctl import threadpool_info

import fastfeat as ff
from tests import sounds

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@posix_only
def test_a_forked_child_gives_the_same_results(model, library):
    expected = model.predict_proba(library[1])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(model.predict_proba, [library[1]]).get(60), expected)


def test_eight_threads_predict_alike_and_leave_blas_as_it_was(model, library):
    expected, before = model.predict_proba(library[1]), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict_proba, [library[1]] * 8))
    assert all(np.array_equal(result, expected) for result in results)
    assert threadpool_info() == before


@posix_only
def test_a_read_only_install_with_no_home_trains_and_plots(library, tmp_path):
    site = tmp_path / "site"
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(ff.__file__).parent, site / "fastfeat", ignore=ignore)
    # Root ignores permissions, but nobody can make a folder where a file stands.
    for init in package.rglob("__init__.py"):
        (init.parent / "__pycache__").touch()
    environment = {"PYTHONPATH": str(site), "HOME": "/dev/null/home", "PATH": os.defpath}
    environment |= {name: value for name, value in os.environ.items() if "OPENBLAS" in name}
    settings = ["--preset=li", "--set=max_epochs=1", "--set=classifier=svm", "--folds=2"]
    report = ["--report", tmp_path / "report.html"]
    done = python(
        "-m", "fastfeat", "evaluate", library[0], *settings, *report, env=environment, cwd=site
    )
    assert done.stdout.startswith("Accuracy")


@posix_only
def test_ctrl_c_ends_a_long_job_without_a_traceback(model_file, library, tmp_path):
    minute = sounds.sound("clicks", np.random.default_rng(0), 60)
    sf.write(tmp_path / "long.wav", minute, sounds.RATE)
    # More rows than a pipe holds, so that the job cannot finish before the signal comes.
    command = ["-m", "fastfeat", "predict", model_file, *[tmp_path / "long.wav"] * 3000]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # background jobs inherit "ignore"

    with subprocess.Popen([sys.executable, *command], preexec_fn=listen, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (130, "Interrupted\n")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import fastfeat", "numpy"),
        ("import fastfeat.model.training", "sklearn joblib"),  # or helpers would start slowly
        ("from fastfeat import PatchEncoder", "numba soundfile av soxr matplotlib click"),
        (
            "from fastfeat.cli.main import main; main(['-h'], standalone_mode=False)",
            "sklearn numba",
        ),
        (
            "import fastfeat; fastfeat.load(sys.argv[1]).predict(sys.argv[2:])",
            "numba av matplotlib",
        ),
        (
            "from fastfeat.cli.main import main\n"
            "try: main(['predict', *sys.argv[1:]])\n"
            "except SystemExit as done: assert not done.code",
            "sklearn numba av matplotlib",
        ),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted, model_file, library):
    done = python("-c", f"import sys\n{code}\nprint(*sys.modules)", model_file, library[1][0])
    assert not set(unwanted.split()) & set(done.stdout.splitlines()[-1].split())
