"""Fast patch features, and audio classifiers that train in a minute on a CPU.

The public names load on first use, so importing the package costs nothing and
`PatchEncoder` brings in no audio, Numba or plotting library.
"""

from importlib import import_module
from typing import Any

from fastfeat.errors import naming_packages

__version__ = "0.2.0"

_MODULES = {
    "audio.reading": ["Excerpt", "read_audio"],
    "audio.spectrograms": ["chroma", "cqt", "mel", "mfcc", "stft"],
    "cnn.estimator": ["PatternCNN"],
    "data.reader": ["read_dataset"],
    "data.events": ["Event"],
    "errors": [
        "AudioError",
        "AudioWarning",
        "DataError",
        "FastfeatError",
        "ModelFileError",
        "SettingError",
    ],
    "model.estimators": ["AudioClassifier", "AudioDetector", "AudioEncoder", "AudioTagger"],
    "model.model": ["Model"],
    "parallel.runner": ["Runner"],
    "search.estimator": ["AudioIndex"],
    "storage": ["load"],
    "linear.svm": ["LinearSVM"],
    "patches.encoder": ["PatchEncoder"],
    "patches.functions": ["extract_patches", "nearest_centroid", "triangle"],
    "patches.kmeans": ["KMeans", "MiniBatchKMeans"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with naming_packages():
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
