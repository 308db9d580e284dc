"""PatchEncoder.transform against its peers, and against the CPU's multiply-add peak."""

import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from bench import encoder_peers as peers
from fastfeat import PatchEncoder
from fastfeat.kernels.dispatch import kernels
from fastfeat.kernels.pool import run_in_threads
from fastfeat.parallel.threads import thread_count
from tests.reference import relative_error

SPECTROGRAM = (1, 512, 1292, 1)
SMALL = {"patch_shape": (8, 8), "n_atoms": 256}
WORKLOADS = {
    "paper": (SPECTROGRAM, {}),
    "8x8": ((40, 128, 323, 1), SMALL),
    "128x1": (SPECTROGRAM, {"patch_shape": (128, 1)}),
    "images": ((2000, 32, 32, 3), {"patch_shape": (6, 6), "grid": (2, 2)}),
    "hard": (SPECTROGRAM, {"activation": "hard"}),
    "stride4": ((8, 512, 1292, 1), {"stride": 4}),
    "512x1": ((20, 512, 1292, 1), {"patch_shape": (512, 1), "n_atoms": 800, "grid": (1, 1)}),
    "short": ((1, 128, 20, 1), SMALL),
}
CHUNKS = [500, 2000, 8000]


def torch_ways(dtype):
    convolving, unfolding = (partial(peers.torch_peer, dtype=dtype, convolve=x) for x in (1, 0))
    return [(convolving, 4000), (convolving, 8000), (convolving, 16000), (unfolding, 2000)]


# For each peer: whether Python threads share its chunks, and (peer, chunk) ways to choose from.
PEERS = {
    "torch.compile bfloat16": (False, torch_ways("bfloat16")),
    "torch.compile float32": (False, torch_ways("float32")),
    "JAX": (False, [(peers.jax_peer, chunk) for chunk in (2000, 8000, 32000)]),
    "NumPy": (True, [(peers.numpy_peer, chunk) for chunk in CHUNKS]),
    "faiss": (True, [(peers.faiss_peer, chunk) for chunk in CHUNKS]),
    "scikit-learn": (True, [(peers.sklearn_peer, chunk) for chunk in CHUNKS]),
}


@cache
def prepared(workload):
    """Return samples with smooth and rough structure, an encoder, and its float32 features."""
    shape, settings = WORKLOADS[workload]
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    samples = 6 * gaussian_filter(noise, (0, 1.5, 3, 0.5)) + 0.3 * noise[:, ::-1]
    encoder = PatchEncoder(**settings, n_patches=30_000, random_state=0).fit(samples)
    return samples, encoder, encoder.transform(samples)


@pytest.fixture(scope="module", params=WORKLOADS)
def workload(request):
    """Keeps the contenders of a workload next to each other in time."""
    return request.param


def race_ours(race, workload, precision, n_jobs=None):
    samples, encoder, expected = prepared(workload)
    encoder.set_params(precision=precision, n_jobs=n_jobs)
    name = f"fastfeat {precision}" + (f", {n_jobs} thread" if n_jobs else "")
    features = race(f"encode {workload}", name, partial(encoder.transform, samples))
    assert relative_error(features, expected) < 5e-3


@pytest.mark.parametrize("times", [1, 10])
def test_length(race, times):
    """Time should grow with the length of a sample, and scratch memory should not."""
    samples, encoder, _ = prepared("paper")
    encode = partial(
        encoder.set_params(precision="int8", n_jobs=None).transform,
        np.tile(samples[:, :, :323], (1, 1, times, 1)),
    )
    tracemalloc.start()
    encode()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    calls = 10 // times  # a shorter round would more often miss the host's noise
    name = f"fastfeat int8, {calls} of {times}x, {megabytes:.1f} MB scratch"
    race("encode 512x323, longer", name, lambda: [encode() for _ in range(calls)])
    assert megabytes < 64


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_paper_on_one_thread(race, precision):
    race_ours(race, "paper", precision, n_jobs=1)


def test_paper_limit(race):
    """Do the workload's count of multiply-adds in registers, and nothing else."""
    samples, encoder, _ = prepared("paper")
    count = np.prod(peers.positions(encoder, samples))
    count *= encoder.projection_.size + encoder.dictionary_.size
    multiply_add, n_tasks = kernels().multiply_add, 128
    tasks = [count // n_tasks // multiply_add(1)] * n_tasks
    run = partial(run_in_threads, multiply_add, tasks, thread_count())
    race("encode paper", "limit: float32 multiply-add peak", run)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_fastfeat(race, workload, precision):
    race_ours(race, workload, precision)


@pytest.mark.parametrize("name", PEERS)
def test_peer(race, fastest, workload, name):
    if "bfloat16" in name and not _has_bfloat16():
        pytest.skip("this CPU has no bfloat16")
    samples, encoder, expected = prepared(workload)
    python_threads, ways = PEERS[name]

    def run(way, trial_positions=None):
        peer, chunk = ways[way]
        block_sums, parts = peer(encoder), peers.cut(encoder, samples, chunk)
        if trial_positions:  # one block over and over, so that only one shape is compiled
            block = samples[parts[0]]
            size = len(block) * np.prod(peers.positions(encoder, block))
            parts = parts[:1] * min(len(parts), round(trial_positions / size))
        threads = python_threads and len(parts) > 1
        return partial(peers.in_chunks, block_sums, encoder, samples, parts, threads)

    best = run(fastest(range(len(ways)), partial(run, trial_positions=96_000)))
    if not python_threads:
        best()  # compile
    features = race(f"encode {workload}", name, best)
    assert relative_error(features, expected) < (5e-2 if "bfloat16" in name else 1e-3)


def _has_bfloat16():
    import torch

    return torch.ops.mkldnn._is_mkldnn_bf16_supported()
