"""The install with only NumPy, SciPy, soundfile, soxr and threadpoolctl beside the wheel.

FASTFEAT_SMALL_PYTHON may name the Python of a real one. Otherwise the other imports are blocked.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

import fastfeat as ff
from tests import sounds

MODELS = Path(__file__).parent / "models"
LEFT_OUT = ["av", "click", "jinja2", "joblib", "matplotlib", "numba", "rich", "sklearn"]
LEFT_OUT += ["cloudpickle", "dask", "distributed", "pandas", "psutil"]


@pytest.fixture
def small(tmp_path):
    """Return a function that runs the small install's Python."""
    python = os.environ.get("FASTFEAT_SMALL_PYTHON")
    blocking = f"import sys; sys.modules.update(dict.fromkeys({[] if python else LEFT_OUT}))"
    (tmp_path / "sitecustomize.py").write_text(blocking)  # helper processes run it too
    path = [tmp_path] if python else [tmp_path, Path(ff.__file__).parents[1]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}

    def run(*arguments):
        command = [python or sys.executable, "-W", "error::RuntimeWarning", *arguments]
        options = {"env": environment, "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run(command, **options)

    return run


@pytest.fixture
def evaluated(small):
    """Return a function that gives an expression's value there, with `model` and `paths` set."""

    def run(expression, model_file, *paths):
        program = f"""
import json, sys
import soundfile as sf
import fastfeat as ff
model, paths = ff.Model.load(sys.argv[1]), sys.argv[2:]
print(json.dumps({expression}, default=lambda value: value.tolist()))
"""
        done = small("-c", program, model_file, *paths)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("name", ["format_2/default", "format_2/tags", "format_1/wuelfing-small"])
def test_a_patch_model_predicts_files_and_arrays_on_several_cores(evaluated, name, tmp_path):
    rng, model_file = np.random.default_rng(0), MODELS / f"{name}.ffm"
    paths = [tmp_path / "clip.wav", tmp_path / "clip.flac", tmp_path / "stereo.ogg"]
    for path, kind, channels in zip(paths, sounds.KINDS, (1, 1, 2), strict=True):
        sf.write(path, np.c_[(sounds.sound(kind, rng, 2, 44_100),) * channels], 44_100)
    call = "model.predict_proba([*paths, sf.read(paths[0])] * 8, ff.Runner(n_jobs=2))"
    expected = ff.Model.load(model_file).predict_proba([*paths, paths[0]])
    found = evaluated(call, model_file, *paths)
    np.testing.assert_allclose(found, np.tile(expected, (8, 1)), atol=0.02)


def test_a_detector_finds_events_in_files_and_in_a_stream(evaluated, tmp_path):
    rng, model_file, path = np.random.default_rng(0), tmp_path / "model.ffm", tmp_path / "field.wav"
    calls = [(sounds.sound("hum", rng, 0.5), sounds.RATE) for _ in range(5)]
    ff.AudioDetector(settings=sounds.TINY).fit(calls, ["hum"] * 5).save(model_file)
    field = np.pad(sounds.sound("hum", rng, 0.5), 2 * sounds.RATE)
    sf.write(path, field + rng.normal(0, 0.003, len(field)), sounds.RATE)
    expected = [[x.start, x.end] for x in ff.Model.load(model_file).detect([path])[0]]
    assert expected

    scanned = "model.detect(paths * 24, ff.Runner(n_jobs=2))"
    streamed = f"(live := model.stream({sounds.RATE})).push(sf.read(paths[0])[0]) + live.close()"
    times = "(lambda *lists: [[[x.start, x.end] for x in found] for found in lists])"
    found = evaluated(f"{times}(*{scanned}, {streamed})", model_file, path)
    np.testing.assert_allclose(found, [expected] * 25, atol=0.05)


def test_an_mp3_is_refused_with_the_package_to_install_and_the_job_goes_on(evaluated, tmp_path):
    paths = [tmp_path / "song.mp3", tmp_path / "song.wav"]
    for path in paths:
        sf.write(path, sounds.sound("hum", np.random.default_rng(0)), sounds.RATE)
    call = "[str(x) if isinstance(x, ff.AudioError) else None for x in model.answers(paths)]"
    refusal, no_refusal = evaluated(call, MODELS / "format_2" / "default.ffm", *paths)
    assert refusal.startswith(str(paths[0]))
    assert refusal.endswith("run: pip install av")
    assert no_refusal is None


@pytest.mark.parametrize(
    ("code", "package"),
    [
        ("ff.AudioClassifier", "scikit-learn"),
        ("ff.load(sys.argv[1])", "scikit-learn"),
        ("ff.Model.load(sys.argv[1]).predict(sys.argv[2:])", "numba"),
    ],
)
def test_what_needs_more_names_the_package(small, code, package):
    files = MODELS / "format_2" / "cnn.ffm", MODELS / "format_1" / "probe.flac"
    error = small("-c", f"import sys, fastfeat as ff; {code}", *files).stderr.splitlines()[-1]
    assert error.startswith(f"fastfeat.errors.MissingPackageError: {package} is needed")
    assert error.endswith(f"run: pip install {package}")


def test_the_command_line_names_its_package_without_a_traceback(small):
    done = small("-m", "fastfeat", "--help")
    expected = "Error: click is needed for the command line; run: pip install click\n"
    assert (done.returncode, done.stderr) == (1, expected)
