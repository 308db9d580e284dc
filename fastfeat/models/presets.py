"""The presets. Each is only data: settings that differ from the defaults in `settings.py`.

A *view* is one spectrogram with the dictionary or the networks that read it. A preset lists
under "views" what sets each apart, and the rest applies to all of them.
"""

from typing import Any

_WUELFING: dict[str, Any] = {
    "max_segment_seconds": 30.0,
    "max_training_seconds": 30.0,
    "front_end": "cqt",
    "n_bins": 512,
    "bins_per_octave": 64,
    "n_atoms": 1600,
    "patch_shape": [16, 16],
    "n_components": 100,
    "grid": [4, 1],
    "precision": "int8",
    "window_seconds": 2.0,
    "classifier": "svm",
    "C": 1e-3,
    "vote": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "n_atoms": 256,
        "patch_shape": [8, 8],
        "n_components": 48,
        "grid": [4, 1],
        "pooling": ["mean", "std"],
        "precision": "int8",
        "variance_floor": 1.0,
        "n_patches": 50_000,
        "max_iter": 10,
        "views": [
            {"front_end": "mel"},
            {"front_end": "mel", "shrink": [1, 4]},
            {"front_end": "cqt", "shrink": [1, 2], "patch_shape": [24, 4]},
        ],
    },
    "wuelfing": _WUELFING,
    "wuelfing-small": {**_WUELFING, "shrink": [4, 4], "patch_shape": [8, 8]},
    "li": {
        "features": "networks",
        "max_segment_seconds": 30.0,
        "max_training_seconds": 30.0,
        "front_end": "mfcc",
        "n_fft": 512,
        "hop_length": 256,
        "n_mels": 40,
        "subsets": 3,
        "withheld": 0.2,
        "classifier": "tree",
        "vote": True,
    },
    "cnn": {
        "features": "networks",
        "max_training_seconds": 30.0,
        "front_end": "mel",
        "n_mels": 64,
    },
}
