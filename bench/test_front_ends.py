"""The five transforms and file reading, against librosa and nnAudio, on one thread.

Every contender gets the same thread, rounds and warm state: its filter banks, network layers and
compiled code are built before the clock starts. Its result must agree with librosa's. librosa
builds its filters in every call, so here the functions that build them remember their results.
"""

import pickle
from functools import cache, partial

import librosa
import numpy as np
import pytest
import soundfile
import torch
from librosa.core import constantq, spectrum
from nnAudio import features
from threadpoolctl import threadpool_limits

import fastfeat
from fastfeat.cli.music import compose

RATE = 22_050
PAPER_CQT = {"n_bins": 512, "bins_per_octave": 64}
SMALL_CQT = {"n_bins": 192, "bins_per_octave": 24}
WORKLOADS = {
    "stft, 30 s": ("stft", 30, {}),
    "stft 1024, 1 s": ("stft", 1, {"n_fft": 1024, "hop_length": 256}),
    "mel, 30 s": ("mel", 30, {}),
    "mel 1024, 10 s": ("mel", 10, {"n_fft": 1024, "hop_length": 256}),
    "mel, 1 s": ("mel", 1, {}),
    "mel 400, 10 s": ("mel", 10, {"n_fft": 400, "hop_length": 160, "n_mels": 80}),
    "mfcc, 30 s": ("mfcc", 30, {}),
    "mfcc, 1 s": ("mfcc", 1, {}),
    "chroma, 30 s": ("chroma", 30, {}),
    "cqt 512 bins, 30 s": ("cqt", 30, PAPER_CQT),
    "cqt 192 bins, 10 s": ("cqt", 10, SMALL_CQT),
    "cqt 192 bins, 2 s": ("cqt", 2, SMALL_CQT),
}
LIBROSA = {
    "stft": lambda y, **options: np.abs(librosa.stft(y, **options)),
    "mel": lambda y, **options: librosa.feature.melspectrogram(y=y, **options),
    "mfcc": lambda y, **options: librosa.feature.mfcc(y=y, **options),
    "chroma": lambda y, **options: librosa.feature.chroma_stft(y=y, tuning=0, **options),
    "cqt": lambda y, **options: np.abs(librosa.cqt(y, **options)),
}
NNAUDIO = {
    "stft": {"nnAudio": partial(features.STFT, output_format="Magnitude")},
    "mel": {"nnAudio": features.MelSpectrogram},
    "mfcc": {"nnAudio": features.MFCC},
    "cqt": {"nnAudio CQT2010v2": features.CQT2010v2, "nnAudio CQT1992v2": features.CQT1992v2},
}
FILES = {  # extension, rate, channels, seconds
    "read WAV, 44.1 kHz stereo, 30 s": ("wav", 44_100, 2, 30),
    "read FLAC, 8 kHz mono, 0.5 s": ("flac", 8000, 1, 0.5),
    "read Vorbis, 22 kHz mono, 30 s": ("ogg", 22_050, 1, 30),
    "read Vorbis, 44.1 kHz stereo, 30 s": ("ogg", 44_100, 2, 30),
    "read MP3, 44.1 kHz stereo, 60 s": ("mp3", 44_100, 2, 60),
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1), torch.inference_mode():
        yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module", autouse=True)
def warm_librosa():
    def remembering(module, name, handed=lambda result: result):
        build, known = getattr(module, name), {}

        def remembered(*arguments, **options):
            key = pickle.dumps((arguments, options))
            if key not in known:
                known[key] = build(*arguments, **options)
            return handed(known[key])

        patch.setattr(module, name, remembered)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mel", "chroma", "wavelet_lengths"):
            remembering(librosa.filters, name)
        remembering(spectrum, "get_window")
        # Its caller scales the basis in place.
        remembering(constantq, "__vqt_filter_fft", lambda x: (x[0].copy(), *x[1:]))
        yield


@cache
def music(seconds, rate=RATE):
    return compose("rock", seconds, np.random.default_rng(0), rate)


def transform_by(contender, name, options):
    if contender == "fastfeat":
        return partial(getattr(fastfeat, name), rate=RATE, **options)
    if contender == "librosa":
        return partial(LIBROSA[name], **options)
    layer = NNAUDIO[name][contender](sr=RATE, pad_mode="constant", verbose=False, **options)
    return lambda samples: layer(torch.from_numpy(samples))[0].numpy()


def is_alike(result, expected):
    return np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("workload", "contender"),
    [
        (workload, contender)
        for workload, (name, _, _) in WORKLOADS.items()
        for contender in ("fastfeat", "librosa", *NNAUDIO.get(name, ()))
    ],
)
def test_transform(race, workload, contender):
    name, seconds, options = WORKLOADS[workload]
    run = partial(transform_by(contender, name, options), music(seconds))
    expected = LIBROSA[name](music(seconds), **options)
    assert is_alike(race(workload, contender, run), expected)


@pytest.fixture(scope="module", params=FILES)
def audio_file(request, tmp_path_factory):
    extension, rate, channels, seconds = FILES[request.param]
    path = tmp_path_factory.mktemp("audio") / f"clip.{extension}"
    samples = music(seconds, rate)
    frames = np.column_stack([samples, (samples + np.roll(samples, 40)) / 2][:channels])
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for block in np.array_split(frames, 100):  # one long write crashes the Vorbis encoder
            file.write(block)
    return request.param, path


@pytest.mark.parametrize("contender", ["fastfeat", "librosa"])
def test_reading(race, audio_file, contender):
    workload, path = audio_file
    read = fastfeat.read_audio if contender == "fastfeat" else librosa.load
    expected = librosa.load(path)[0]
    assert is_alike(race(workload, contender, partial(read, path))[0], expected)
