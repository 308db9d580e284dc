"""Other ways from a folder of audio to a classifier, written with the usual libraries."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import librosa
import numpy as np
from joblib import Parallel, delayed
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fastfeat.data.folds import grouped_folds

RATE = 22_050
_SCATTERED_SAMPLES = 5 * RATE  # with its padding, just within a power of two


def mfcc_statistics(path: str) -> np.ndarray:
    """Return the mean and spread of 20 MFCCs, and the spread of their fast and slow changes."""
    samples = librosa.load(path)[0]
    # Frames this short gain six points on unseen artists over librosa's default.
    options = {"n_mfcc": 20, "n_fft": 512, "hop_length": 256, "n_mels": 40}
    mfcc = librosa.feature.mfcc(y=samples / samples.std(), sr=RATE, **options)
    spreads = [part.std(1) for part in (mfcc, np.diff(mfcc), librosa.feature.delta(mfcc))]
    return np.concatenate([mfcc.mean(1), *spreads])


@cache
def _scattering() -> Any:
    # The package's top level imports a function that SciPy has dropped.
    from kymatio.scattering1d.frontend.torch_frontend import ScatteringTorch1D

    return ScatteringTorch1D(J=11, shape=_SCATTERED_SAMPLES, Q=(8, 1))


def scattering_statistics(path: str) -> np.ndarray:
    """Return the mean and spread over time of the log of second-order scattering."""
    import torch

    samples = librosa.load(path)[0]
    count = max(1, round(len(samples) / _SCATTERED_SAMPLES))
    parts = np.resize(samples / samples.std(), (count, _SCATTERED_SAMPLES))
    coefficients = np.hstack(_scattering()(torch.from_numpy(parts)).numpy())
    logged = np.log(np.abs(coefficients[1:]) + 1e-5)
    return np.concatenate([logged.mean(1), logged.std(1)])


def features_of(extract: Callable[[str], np.ndarray], paths: Sequence[str]) -> np.ndarray:
    """Return a row for each file, with a process on each core."""
    return np.array(Parallel(n_jobs=-1)(map(delayed(extract), paths)))


def tuned_svm(features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Any:
    """Return an RBF SVM whose C and gamma were chosen on held-out groups of these clips."""
    grid = {
        "svc__C": [1, 4, 16, 64],
        "svc__gamma": np.array([1 / 64, 1 / 16, 1 / 4, 1]) / features.shape[1],
    }
    svm = make_pipeline(StandardScaler(), SVC(class_weight="balanced"))
    return GridSearchCV(svm, grid, cv=grouped_folds(labels, groups, 3, 0)).fit(features, labels)


def paper_recipe_seconds(paths: Sequence[str]) -> float:
    """Return the seconds a clip that Wülfing and Riedmiller's features take.

    Learning the dictionary and fitting the SVM are left out, which favours this recipe.
    """

    def patches_of(part: np.ndarray, **options: Any) -> np.ndarray:
        patches = extract_patches_2d(part, (16, 16), **options).reshape(-1, 256)
        patches -= patches.mean(axis=1, keepdims=True)
        return patches / np.sqrt(patches.var(axis=1, keepdims=True) + 0.01)

    def spectrogram(path: str) -> np.ndarray:
        cqt = librosa.cqt(librosa.load(path)[0], sr=RATE, n_bins=512, bins_per_octave=64)
        return np.log(np.abs(cqt) + 1e-3)

    patches = patches_of(spectrogram(paths[0]), max_patches=5000, random_state=0)
    pca = PCA(100, whiten=True).fit(patches)
    atoms = KMeans(1600, init="random", n_init=1, max_iter=2).fit(pca.transform(patches))

    def encode(path: str) -> np.ndarray:
        cqt, columns = spectrogram(path), []
        for start in range(0, cqt.shape[1] - 15, 4):  # chunks that stay in the cache
            whitened = pca.transform(patches_of(cqt[:, start : start + 19]))
            distances = euclidean_distances(whitened, atoms.cluster_centers_)
            codes = np.maximum(0, distances.mean(axis=1, keepdims=True) - distances)
            columns.append([pool.mean(axis=0) for pool in np.array_split(codes, 4)])
        return np.array(columns)

    with Parallel(n_jobs=-1) as parallel:
        parallel(map(delayed(spectrogram), paths))  # start the workers, and compile librosa
        started = time.perf_counter()
        parallel(map(delayed(encode), paths))
    return (time.perf_counter() - started) / len(paths)
