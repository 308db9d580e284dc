"""Small synthetic training sets whose classes any sound model can tell apart."""

import numpy as np
import soundfile as sf

RATE = 22_050
KINDS = ("chirp", "clicks", "hum")
TINY = {"n_atoms": 16, "n_patches": 2000}
# Each preset at a size that trains in a moment.
SMALL = {
    "default": TINY,
    "wuelfing": {**TINY, "n_components": 16, "window_seconds": 0.5, "C": 0.1},
    "wuelfing-small": {**TINY, "window_seconds": 0.5, "C": 0.1},
    "li": {"max_epochs": 30, "subsets": 2, "min_samples_leaf": 1},
    "cnn": {"max_epochs": 10, "maps": [8, 8, 8]},
}


def sound(kind, rng, seconds=1.0, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    pitch, beat = rng.uniform(180, 260), rng.uniform(4, 6)
    phase = (time * beat + rng.random()) % 1
    if kind == "hum":
        wave = sum(np.sin(2 * np.pi * pitch * k * time) / k for k in range(1, 12)) / 2
    elif kind == "chirp":
        wave = np.sin(2 * np.pi * np.cumsum(pitch * (2 + 10 * phase)) / rate)
    else:
        wave = rng.standard_normal(len(time)) * np.exp(-12 * phase) / 2
    return (0.3 * wave + 0.003 * rng.standard_normal(len(time))).astype(np.float32)


def clips(per_class, seed, seconds=1.0):
    rng = np.random.default_rng(seed)
    labels = list(KINDS) * per_class
    return [(sound(kind, rng, seconds), RATE) for kind in labels], labels


def mixtures(count, seed, seconds=0.7):
    """Clips that hold every combination of the kinds in turn, and their lists of tags."""
    rng = np.random.default_rng(seed)
    tags = [[kind for bit, kind in enumerate(KINDS) if index >> bit & 1] for index in range(count)]
    hiss = (0.01 * rng.standard_normal(round(seconds * RATE)) for _ in tags)
    waves = (sum((sound(kind, rng, seconds) for kind in own), next(hiss)) for own in tags)
    return [(wave, RATE) for wave in waves], tags


def coloured_noise(rng, seconds):
    """Noise with a spectrum of its own, so that its pieces are alike but share no samples."""
    spectrum = np.fft.rfft(rng.standard_normal(round(seconds * RATE)))
    gains = np.interp(np.linspace(0, 39, len(spectrum)), range(40), rng.uniform(0, 3, 40))
    samples = np.fft.irfft(spectrum * 10**-gains)
    return 0.1 * samples / samples.std()


def write_folder(folder, per_class, seed, seconds=1.0):
    paths = []
    pairs, labels = clips(per_class, seed, seconds)
    for index, (pair, label) in enumerate(zip(pairs, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        paths.append(str(folder / label / f"{index}.wav"))
        sf.write(paths[-1], *pair)
    return paths, labels
