"""Files of every format, whole and damaged."""

import gc
import os
import re
import socket
import subprocess
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile as sf
from hypothesis import given, settings
from hypothesis import strategies as st

from fastfeat import AudioError, AudioWarning, read_audio
from fastfeat.audio.decoders import ffmpeg
from fastfeat.audio.decoders.sources import file_version
from fastfeat.audio.reading import Excerpt, open_audio
from fastfeat.cli.music import compose
from tests import awkward

pytestmark = pytest.mark.filterwarnings("error")

RATE = 22_050
CLIP = compose("ballad", 4, np.random.default_rng(0)).astype(np.float64)
CLIP *= 0.7 / np.abs(CLIP).max()
CD = awkward.resample(CLIP, RATE, 44_100)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return awkward.write_awkward_files(CLIP, RATE, tmp_path_factory.mktemp("awkward"))


@pytest.fixture
def save(tmp_path):
    def write(data, name="clip"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def likeness(samples, clip):
    """The correlation at the best alignment, since some codecs add a delay."""
    size = 2 * max(len(samples), len(clip))
    samples = samples - samples.mean()
    products = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(clip, size).conj())
    return products.max() / np.linalg.norm(samples) / np.linalg.norm(clip)


def test_every_spelling_of_a_clip_decodes_to_it_in_silence(files, capfd):
    assert len(files["same"]) == 48
    for name, path in files["same"].items():
        samples, rate = read_audio(path)
        assert (samples.dtype, samples.ndim, rate) == (np.float32, 1, RATE), name
        extra = len(samples) - len(CLIP) - (10 * RATE if name.startswith("silence") else 0)
        assert 0 <= extra < 0.15 * RATE, name
        if name == "two_joined.mp3":  # each half has a delay of its own
            assert likeness(samples[-2 * RATE :], CLIP[-2 * RATE :]) > 0.95
        else:
            assert likeness(samples, CLIP) > 0.98, name
    assert capfd.readouterr() == ("", "")


def test_lossless_files_give_the_samples_that_soundfile_does(files):
    for name in ("reference.wav", "pcm8.wav", "pcm16.wav", "pcm24.flac", "pcm32.wav", "pcm16.au"):
        expected, _ = sf.read(files["same"][name], dtype="float32")
        np.testing.assert_array_equal(read_audio(files["same"][name], None)[0], expected)


def test_files_with_little_sound_are_read_and_one_with_none_is_refused(files):
    for name, path in files["edge"].items():
        if name == "zero_frames.wav":
            with pytest.raises(AudioError, match="holds no audio"):
                read_audio(path)
        else:
            np.testing.assert_array_equal(read_audio(path)[0], sf.read(path)[0])
            assert len(read_audio(path, 8000)[0]) >= 1


def test_broken_files_are_refused_by_name_or_read_with_a_warning(files, capfd):
    for name, path in files["broken"].items():
        if name.startswith("truncated") and name != "truncated.m4a":
            with pytest.warns(AudioWarning, match=f"{name}: the file is cut off"):
                samples, _ = read_audio(path)
            assert likeness(samples, CLIP[: len(samples)]) > 0.98, name
            assert len(samples) > len(CLIP) / 5, name
        else:
            with pytest.raises(AudioError) as caught:
                read_audio(path)
            assert caught.value.clip == str(path)
            assert "\n" not in caught.value.reason
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "encode",
    [
        lambda: awkward.encode(CLIP, RATE, "AIFF"),
        lambda: awkward.encode(CLIP, RATE, "AU"),
        lambda: awkward.encode(CLIP, RATE, "RF64"),
        lambda: awkward.encode(CLIP, RATE, "W64"),
        lambda: awkward.id3v2_tag() + awkward.encode_mp3(CD, 44_100, "VARIABLE"),
        lambda: awkward.encode_with_av(CD, 44_100, "ipod", "aac", movflags="frag_keyframe"),
        lambda: awkward.encode_with_av(CLIP, 24_000, "webm", "libopus"),
    ],
)
def test_a_file_missing_its_last_part_gives_the_rest_with_a_warning(encode, save):
    with pytest.warns(AudioWarning, match="cut off"):
        samples, _ = read_audio(save(encode()[:-15_000]))
    assert RATE < len(samples) < len(CLIP)


def test_a_header_that_understates_the_length_is_overruled(save):
    wav = awkward.with_wav_sizes(awkward.plain_wav(CLIP, RATE), 20_036, 20_000)
    flac = awkward.patch(awkward.encode(CLIP, RATE, "FLAC"), 22, ">I", 10_000)
    for data in (wav, flac):
        np.testing.assert_allclose(read_audio(save(data))[0], CLIP, atol=1e-4)
        late, _ = read_audio(Excerpt(save(data), 2, 3))
        np.testing.assert_allclose(late, CLIP[2 * RATE : 3 * RATE], atol=1e-4)


def test_a_wav_whose_stated_length_ends_in_silence_is_read_on(save):
    wav = awkward.plain_wav(np.pad(CLIP, (RATE, 0)), RATE)
    assert len(read_audio(save(awkward.with_wav_sizes(wav, 20_036, 20_000)))[0]) == 5 * RATE


def test_a_wav_written_to_a_pipe_with_the_largest_signed_size_is_whole(save):
    wav = awkward.with_wav_sizes(awkward.plain_wav(CLIP, RATE), 2**31 - 1, 2**31 - 37)
    assert len(read_audio(save(wav))[0]) == len(CLIP)


@pytest.mark.parametrize("before", [b"", awkward.title_chunk(b"A long title " * 20)])
def test_a_wav_whose_size_counts_its_header_is_whole(before, save):
    wav = awkward.plain_wav(CLIP, RATE, before)
    for size in (2 * len(CLIP) + 44, len(wav) - 8, len(wav)):
        wrong = awkward.patch(wav, awkward.DATA_SIZE_AT + len(before), "<I", size)
        assert len(read_audio(save(wrong))[0]) == len(CLIP)


def test_cover_art_after_the_samples_is_not_taken_for_audio(save):
    tag = awkward.id3v2_tag()
    inside = awkward.plain_wav(CLIP, RATE, after=awkward.riff_chunk(b"id3 ", tag))
    for data in (inside, awkward.plain_wav(CLIP, RATE) + tag):
        assert len(read_audio(save(data))[0]) == len(CLIP)
    assert len(read_audio(save(awkward.encode(CLIP, RATE, "FLAC") + tag))[0]) == len(CLIP)


@pytest.mark.parametrize(
    ("kind", "alike"),
    [*product(["mp3", "mp3 with a tag between"], [True, False]), ("ogg", True), ("long ogg", True)],
)
def test_joined_files_are_read_to_the_end(kind, alike, save):
    def encode(samples, rate):
        if "ogg" in kind:
            return awkward.encode(samples, rate, "OGG", "VORBIS")
        return awkward.encode_mp3(samples, rate, "VARIABLE")

    first = (awkward.stereo(CD), 44_100) if kind != "ogg" else (CLIP, RATE)
    second = first if alike else (awkward.resample(CLIP, RATE, 32_000), 32_000)
    between = awkward.id3v1_tag() + awkward.id3v2_tag() if "tag" in kind else b""
    samples, _ = read_audio(save(encode(*first) + between + encode(*second)))
    assert abs(len(samples) - 2 * len(CLIP)) < 0.3 * RATE
    assert likeness(samples[-len(CLIP) :], CLIP) > 0.9


def test_an_ogg_chain_that_changes_its_rate_stops_with_a_warning(save):
    parts = [(CD, 44_100), (np.tile(CD, 3), 32_000)]
    links = [awkward.encode(*part, "OGG", "VORBIS") for part in parts]
    with pytest.warns(AudioWarning, match="using the 4.00 s"):
        read_audio(save(b"".join(links)))


@settings(max_examples=80)
@given(data=st.data())
def test_a_file_with_spoiled_bytes_gives_finite_samples_or_an_audio_error(files, data):
    names = "pcm16.wav pcm16.flac vorbis.ogg vbr.mp3 aac.m4a adts.aac opus.webm pcm16.aiff"
    content = bytearray(files["same"][data.draw(st.sampled_from(names.split()))].read_bytes())
    places = st.integers(0, 120) | st.integers(-900, -1) | st.integers(0, len(content) - 1)
    for place, value in data.draw(st.dictionaries(places, st.integers(0, 255), max_size=6)).items():
        content[place] = value
    path = files["broken"]["empty.wav"].with_name("spoiled")
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore", category=AudioWarning):
        try:
            samples, _ = read_audio(Excerpt(path, data.draw(st.sampled_from([0, 2.5]))), None)
        except AudioError as error:
            assert str(path) in str(error)
        else:
            assert len(samples) and np.isfinite(samples).all()


@pytest.mark.parametrize(
    "name",
    [
        "pcm16.wav",
        "pcm24.flac",
        "vorbis.ogg",
        "cbr.mp3",
        "vbr.mp3",
        "mono_22050.mp3",
        "id3_and_cover.mp3",
        "vbr_no_length_header.mp3",
        "alac.m4a",
        "aac.m4a",
        "adts.aac",
        "streamed_no_length.flac",
        "streamed_size_zero.wav",
    ],
)
def test_an_excerpt_is_that_slice_of_the_whole_file(files, name):
    whole, rate = read_audio(files["same"][name], None)
    tolerance = 0.02 if "aac" in name else 1e-5  # AAC fills some bands with fresh noise
    for start, end in [(0, 0.5), (0.3, 1.7), (2.01, 2.9), (3.7, 3.95)]:
        part, _ = read_audio(Excerpt(files["same"][name], start, end), None)
        expected = whole[round(start * rate) : round(end * rate)]
        np.testing.assert_allclose(part, expected, atol=tolerance)
    with pytest.raises(AudioError, match="starts after the audio ends"):
        read_audio(Excerpt(files["same"][name], 60, 61))


@pytest.mark.parametrize("name", ["opus.webm", "opus.opus"])
def test_an_excerpt_of_opus_starts_on_the_right_sample(files, name):
    whole, _ = read_audio(files["same"][name], None)
    part, _ = read_audio(Excerpt(files["same"][name], 2.5, 3), None)
    np.testing.assert_allclose(part, whole[120_000:144_000], atol=0.01)


def test_an_excerpt_of_an_mp3_ends_where_the_whole_does(files):
    assert len(read_audio(Excerpt(files["same"]["vbr.mp3"], 3), None)[0]) == 44_100


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("ipod", "aac")])
def test_a_late_excerpt_is_not_reached_by_decoding_all_before_it(
    container, codec, save, monkeypatch
):
    path = save(awkward.encode_with_av(np.tile(CLIP, 8), RATE, container, codec))
    decoded = []

    def counting(route):
        def counted(*arguments):
            for timestamp, block in route(*arguments):
                decoded.append(len(block))
                yield timestamp, block

        return counted

    for name in ("_in_bulk", "_by_packet"):
        monkeypatch.setattr(ffmpeg.FFmpegFile, name, counting(getattr(ffmpeg.FFmpegFile, name)))
    assert likeness(read_audio(Excerpt(path, 29, 30))[0], CLIP[RATE : 2 * RATE]) > 0.98
    assert RATE <= sum(decoded) <= 10 * RATE


def test_excerpts_follow_a_file_that_has_been_replaced(save):
    for mode in ("CONSTANT", "VARIABLE"):
        path = save(awkward.encode_mp3(CD, 44_100, mode))
        part, _ = read_audio(Excerpt(path, 3, 3.5))
        assert np.corrcoef(part, CLIP[3 * RATE :][: len(part)])[0, 1] > 0.98


@pytest.fixture
def as_on_windows(monkeypatch):
    """FFmpeg cannot use Python's descriptors, and `st_ctime` is the time of creation."""
    real_open, real_stat = av.open, Path.stat

    def open_without_descriptors(file, *arguments, **options):
        assert not isinstance(file, str), "FFmpeg was given a descriptor"
        return real_open(file, *arguments, **options)

    def stat(path, **options):
        status = real_stat(path, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime_ns": 1})

    monkeypatch.setattr(av, "open", open_without_descriptors)
    monkeypatch.setattr(Path, "stat", stat)
    monkeypatch.setattr(sys, "platform", "win32")


@pytest.mark.parametrize("name", ["vbr.mp3", "aac.m4a", "opus.opus", "opus.webm", "vorbis.ogg"])
def test_windows_reads_the_same_samples(files, name, request):
    clips = [files["same"][name], Excerpt(files["same"][name], 2, 3)]
    expected = [read_audio(clip)[0] for clip in clips]
    request.getfixturevalue("as_on_windows")
    for clip, samples in zip(clips, expected, strict=True):
        np.testing.assert_allclose(read_audio(clip)[0], samples, atol=1e-6)


def test_a_file_rewritten_with_its_size_and_date_is_read_afresh(save, as_on_windows):
    for rate in (44_100, 32_000):
        path = save(awkward.encode_mp3(CD, rate, "CONSTANT").ljust(200_000, b"\0"))
        os.utime(path, (1e9, 1e9))
        assert read_audio(path, None)[1] == rate


def test_an_unchanged_file_keeps_its_version(save):
    path = save(b"the same")
    assert file_version(path) == file_version(path)


@pytest.mark.parametrize("name", ["take:2 [live].mp3", "pipe:0", "a'b,c;d\\e", "caf\udce9.mp3"])
@pytest.mark.parametrize("source", ["cbr.mp3", "pcm16.wav"])
def test_any_name_is_a_local_file(files, name, source, save, monkeypatch):
    if "\udce9" in name and sys.platform != "linux":
        pytest.skip("the file system takes only Unicode names")
    if sys.platform == "win32":
        name = re.sub(r"[:\\]", "=", name)  # no name there can hold these
    monkeypatch.chdir(save(files["same"][source].read_bytes(), name).parent)
    assert len(read_audio(name)[0]) == len(CLIP)


def test_urls_and_playlists_are_never_followed(files, save, monkeypatch):
    monkeypatch.chdir(save(files["same"]["cbr.mp3"].read_bytes(), "real.mp3").parent)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/real.mp3"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
        for clip in (
            url,
            "concat:real.mp3|real.mp3",
            save(hls.format(url).encode(), "remote.m3u8"),
            save(hls.format("real.mp3").encode(), "local.m3u8"),
            save(b"ffconcat version 1.0\nfile real.mp3\n", "list.mp3"),
        ):
            with pytest.raises(AudioError):
                read_audio(clip)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_what_is_not_a_readable_file_is_refused_with_the_cause(tmp_path, save):
    causes = {
        tmp_path / "gone.wav": "no such file",
        "": "no such file",
        "a\0b": "not a possible file name",
        tmp_path: "is a folder",
    }
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.wav")
        causes[tmp_path / "pipe.wav"] = "is a pipe"
    locked = save(awkward.plain_wav(CLIP, RATE))
    locked.chmod(0)
    if not os.access(locked, os.R_OK):  # root can read anything
        causes[locked] = "permission denied"
    for path, cause in causes.items():
        with pytest.raises(AudioError, match=cause):
            read_audio(path)


def free_descriptors():
    """Return the next few. On Windows, `fstat` fails on one that has leaked without its handle."""
    found = [os.open(os.devnull, os.O_RDONLY) for _ in range(32)]
    for descriptor in found:
        os.close(descriptor)
    return found


def test_no_file_stays_open_even_if_reading_stops_early(files):
    gc.collect()
    gc.disable()
    try:
        before = free_descriptors()
        unfinished = []
        for name in ("vorbis.ogg", "cbr.mp3", "aac.m4a", "pcm16.flac"):
            with open_audio(files["same"][name]) as stream:
                unfinished.append(stream.blocks(RATE))
                next(unfinished[-1])
        for name in ("text.wav", "claims_rate_1.wav", "header_only.wav", "nan_samples.wav"):
            with pytest.raises(AudioError):
                read_audio(files["broken"][name])
        assert free_descriptors() == before
    finally:
        gc.enable()


def test_a_stream_can_be_read_again_from_its_start(files):
    for name in ("pcm16.flac", "vorbis.ogg", "vbr.mp3"):
        with open_audio(files["same"][name]) as stream:
            assert stream.seconds == pytest.approx(4, abs=0.1)
            next(stream.blocks(8000))
            again = np.concatenate(list(stream.blocks(None)))
        np.testing.assert_array_equal(again, read_audio(files["same"][name], None)[0])


def test_threads_read_what_one_thread_does(files):
    paths = [files["same"][name] for name in ("vorbis.ogg", "cbr.mp3", "pcm16.flac")] * 4
    with ThreadPoolExecutor(6) as pool:
        for path, (samples, _) in zip(paths, pool.map(read_audio, paths), strict=True):
            np.testing.assert_array_equal(samples, read_audio(path)[0])


def test_memory_does_not_grow_with_the_length(save):
    path = save(awkward.plain_wav(np.tile(CLIP, 75), RATE))
    tracemalloc.start()
    with open_audio(path) as stream:
        length = sum(map(len, stream.blocks(44_100)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert length == 300 * 44_100
    assert peak < 5e6


def test_wav_and_spectrograms_need_no_slow_import(files):
    script = (
        "import sys, fastfeat as ff; ff.cqt(*ff.read_audio(sys.argv[1]));"
        "print({'av', 'numba', 'scipy.signal', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, files["same"]["rate_44100.wav"]]
    assert subprocess.check_output(command, text=True) == "set()\n"
