import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn.model_selection import cross_val_score

import fastfeat as ff
from fastfeat.cli.main import main
from fastfeat.parallel.cluster import map_on_cluster
from tests.sounds import TINY


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


class Parcel:
    def __init__(self):
        self.arrival = None

    def __setstate__(self, state):
        self.arrival = os.urandom(8)

    def __call__(self, item):
        return os.getpid(), self.arrival


def test_the_task_reaches_each_worker_once(client):
    arrivals = set(map_on_cluster(Parcel(), range(200), client))
    assert set(Counter(pid for pid, _ in arrivals).values()) == {1}
    assert os.getpid() not in dict(arrivals)


def test_a_cluster_trains_the_model_of_a_local_run(client, model, library):
    _, paths, labels = library
    with parallel_config(backend="dask"):
        remote = ff.AudioClassifier(settings=TINY).fit(paths, labels)
    assert np.array_equal(remote.encoder_.transform(paths), model.encoder_.transform(paths))
    np.testing.assert_allclose(remote.predict_proba(paths), model.predict_proba(paths), atol=1e-6)


def test_fits_that_fill_the_workers_still_get_their_clips_encoded(client, library):
    classifier = ff.AudioClassifier(settings=TINY)

    def scores():
        with parallel_config(backend="dask"):
            return cross_val_score(classifier, *library[1:], cv=3, n_jobs=-1, error_score="raise")

    thread = ThreadPoolExecutor(1)
    try:
        remote = thread.submit(scores).result(timeout=180)
    except TimeoutError:
        client.restart()  # frees the workers, and ends the wait
        raise
    np.testing.assert_array_equal(remote, cross_val_score(classifier, *library[1:], cv=3))


def test_a_slow_consumer_holds_the_cluster_back(client):
    items = iter(range(100_000))
    results = map_on_cluster(abs, items, client)
    assert [next(results) for _ in range(10)] == list(range(10))
    results.close()
    assert next(items) < 100


def test_a_worker_that_joins_as_the_job_ends_does_not_fail_it(client):
    def forget_the_task(dask_worker):
        for name in [name for name in dask_worker.plugins if name.startswith("fastfeat")]:
            del dask_worker.plugins[name]

    results = map_on_cluster(abs, [-1], client)
    assert next(results) == 1
    client.run(forget_the_task)
    assert not list(results)


def test_the_scheduler_option_takes_relative_paths_and_names_bad_files(
    client, model_file, library, monkeypatch
):
    monkeypatch.chdir(library[0])
    command = ["predict", str(model_file), "hum", "missing.wav", "--format", "jsonl"]
    local = CliRunner().invoke(main, command)
    remote = CliRunner().invoke(main, [*command, "--scheduler", client.scheduler.address])
    assert (remote.exit_code, remote.stdout) == (1, local.stdout)


def test_a_killed_worker_does_not_change_the_features(client, model, library):
    paths = library[1] * 8
    victim = psutil.Process(min(client.run(os.getpid).values()))
    killed = []

    def kill(title, done, total):
        if done == 20:
            victim.kill()
            killed.append(victim)

    with parallel_config(backend="dask"):
        features = model.encoder_.set_params(progress=kill).transform(paths)
    assert np.array_equal(features, model.encoder_.transform(paths))
    assert killed
