"""The presets. Each is only data: settings that differ from the defaults in `settings.py`.

A *view* is one spectrogram with the dictionary or the networks that read it. A preset lists
under "views" what sets each apart, and the rest applies to all of them.
"""

from typing import Any

_WUELFING: dict[str, Any] = {
    "max_segment_seconds": 30.0,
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
    # Several small, unlike views beat one large dictionary at a fraction of its cost.
    "default": {
        "max_segment_seconds": 5.0,
        "copies": 6,
        "square_roots": True,
        "front_end": "mel",
        "n_atoms": 128,
        "n_components": 24,
        "learner": "kmeans",
        "max_iter": 5,
        "n_patches": 30_000,
        "variance_floor": 5.0,
        "grid": [6, 1],
        "pooling": ["mean", "std"],
        "precision": "int8",
        "cell_blend": 0.7,
        "views": [
            {"shrink": [1, 2], "patch_shape": [5, 5], "floor_db": 70.0},
            {"shrink": [2, 1], "patch_shape": [3, 6], "floor_db": 60.0},
            {"shrink": [2, 1], "patch_shape": [4, 4], "floor_db": 15.0},
            {"shrink": [3, 1], "patch_shape": [6, 8]},
            {"shrink": [2, 1], "patch_shape": [32, 2], "n_atoms": 256, "grid": [2, 1]},
            {"shrink": [2, 1], "patch_shape": [5, 5], "gain_frames": 41, "floor_db": 0.0},
            {"shrink": [1, 2], "patch_shape": [8, 4], "gain_frames": 21, "floor_db": 10.0},
            {"front_end": "cqt", "hop_length": 1024, "shrink": [1, 2], "patch_shape": [12, 4]},
        ],
    },
    "wuelfing": _WUELFING,
    "wuelfing-small": {**_WUELFING, "shrink": [4, 4], "patch_shape": [8, 8]},
    "li": {
        "features": "networks",
        "max_segment_seconds": 30.0,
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
        "front_end": "mel",
        "n_mels": 64,
        "maps": [128, 128, 256],
        "widths": 3,
        "hops": 2,
        "n_frames": 66,
        "centering": 0.85,
        "activation": "relu",
        "pooling": ["mean", "std"],
        "dropout": 0.4,
        "optimizer": "adam",
        "learning_rate": 0.003,
        "schedule": "cosine",
        "weight_decay": 0.1,
        "band_shift": 1,
        "time_stretch": 0.15,
        "max_epochs": 30,
    },
}

# Tags are often faint calls among louder sound. They gain from narrower cells, and from views of
# only what stands out in each band.
_OUTSTANDING = {"over_median": 1.5, "pooling": "std", "n_atoms": 96}
_TAG_PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        **PRESETS["default"],
        "copies": 2,
        "square_roots": False,
        "n_atoms": 48,
        "grid": [16, 1],
        "cell_blend": 0.3,
        "views": [
            *PRESETS["default"]["views"],
            {"shrink": [2, 1], "patch_shape": [5, 5], **_OUTSTANDING},
            {"shrink": [1, 2], "patch_shape": [8, 4], **_OUTSTANDING},
            {"shrink": [2, 1], "patch_shape": [4, 10], **_OUTSTANDING},
        ],
    },
}

# A detector reads many windows a second, so its dictionaries are small.
EVENT_OVERLAP = 0.6
_VIEWS = PRESETS["default"]["views"]
_EVENT_PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        **PRESETS["default"],
        "n_atoms": 48,
        "copies": 4,
        "n_patches": 15_000,
        "window_overlap": EVENT_OVERLAP,
        "views": [*_VIEWS[:4], {**_VIEWS[4], "n_atoms": 96}, *_VIEWS[5:7]],
    },
}
TASK_PRESETS = {"classes": {}, "tags": _TAG_PRESETS, "events": _EVENT_PRESETS}
