"""Damage in the middle of a file costs only the damaged part, and whole files are not blamed."""

import io
from functools import cache

import av
import numpy as np
import pytest
from scipy.signal import correlate

from fastfeat import AudioWarning, read_audio
from fastfeat.audio.reading import Excerpt, open_audio
from fastfeat.cli.music import compose
from tests import awkward

pytestmark = pytest.mark.filterwarnings("error")

RATE, SECONDS = 48_000, 16
MUSIC = awkward.resample(compose("ballad", SECONDS, np.random.default_rng(0)), 22_050, RATE)
# The hiss makes each moment unique, and its swell makes the bit rate vary.
HISS = np.random.default_rng(0).normal(size=len(MUSIC)) * np.geomspace(0.002, 0.05, len(MUSIC))
CLIP = 0.5 * MUSIC / np.abs(MUSIC).max() + HISS


def with_av(container, codec, **options):
    return lambda: awkward.encode_with_av(CLIP, RATE, container, codec, **options)


ENCODERS = {
    "cbr.mp3": lambda: awkward.encode_mp3(CLIP, RATE, "CONSTANT"),
    "vbr.mp3": lambda: awkward.encode_mp3(CLIP, RATE, "VARIABLE"),
    "bare.mp3": with_av("mp3", "libmp3lame", write_xing="0", id3v2_version="0"),
    "layer2.mp2": with_av("mp2", "mp2"),
    "adts.aac": with_av("adts", "aac"),
    "aac.m4a": with_av("ipod", "aac"),
    "alac.m4a": with_av("ipod", "alac"),
    "mono.ogg": lambda: awkward.encode(CLIP, RATE, "OGG", "VORBIS"),
    "stereo.ogg": lambda: awkward.encode(awkward.stereo(CLIP), RATE, "OGG", "VORBIS"),
    "opus.opus": with_av("ogg", "libopus"),
    "flac.oga": with_av("ogg", "flac"),
    "plain.flac": lambda: awkward.encode(CLIP, RATE, "FLAC"),
    "streamed.flac": lambda: awkward.without_flac_length(encoded("plain.flac")),
    "opus.webm": with_av("webm", "libopus", cluster_time_limit="1000"),
    "live.webm": with_av("webm", "libopus", live="1", cluster_time_limit="1000"),
    "dolby.ac3": with_av("ac3", "ac3"),
}


@cache
def encoded(name):
    return ENCODERS[name]()


@pytest.fixture
def read(tmp_path):
    """Return the samples and the problem of a file with these bytes, or of a part of it."""

    def read(data, start=None, end=None):
        (tmp_path / "clip").write_bytes(data)
        with open_audio(Excerpt(tmp_path / "clip", start, end)) as stream:
            return np.concatenate(list(stream.blocks())), stream.problem

    return read


def spoiled(data, *spans, fill=bytes):
    data = bytearray(data)
    for start, stop in spans:
        start, stop = int(start * len(data)), int(stop * len(data))
        data[start:stop] = fill(stop - start)
    return bytes(data)


def delay(samples, whole, at):
    """How many seconds later the half second at `at` comes than it does in the whole file."""
    wanted = whole[at * RATE :][: RATE // 2]
    return correlate(np.diff(samples), np.diff(wanted), "valid").argmax() / RATE - at


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(
    ("span", "is_noise"), [((0.3, 0.6), False), ((0.2, 0.55), True), ((0.5, 0.51), True)]
)
def test_damage_leaves_a_silent_gap_and_later_times_hold(name, span, is_noise, read):
    whole, problem = read(encoded(name))
    assert problem is None
    data = spoiled(encoded(name), span, fill=np.random.default_rng(0).bytes if is_noise else bytes)
    samples, problem = read(data)
    assert "damaged at" in problem and "cut off" not in problem
    tolerance = 0.1 if name == "adts.aac" else 0.002  # it has no record of how much there was
    assert abs(delay(samples, whole, 14)) < tolerance
    assert abs(len(samples) - len(whole)) < tolerance * RATE
    np.testing.assert_allclose(samples[:RATE], whole[:RATE], atol=1e-5)
    silent = np.flatnonzero(samples[RATE:-RATE] == 0) / RATE + 1
    assert len(silent) / RATE > 0.8 * (span[1] - span[0]) * SECONDS

    for start in (np.median(silent) - 0.5, silent[-1] - 0.3, 14):
        part, problem = read(data, start, start + 1)
        expected = samples[round(start * RATE) :][:RATE]
        assert np.std(part - expected) <= 0.2 * np.std(expected), start
        assert start != 14 or problem is None


@pytest.mark.parametrize("name", ["cbr.mp3", "vbr.mp3", "aac.m4a", "mono.ogg", "plain.flac"])
def test_each_of_several_faults_gets_its_own_gap(name, read):
    whole, _ = read(encoded(name))
    samples, _ = read(spoiled(encoded(name), (0.1, 0.2), (0.6, 0.7)))
    assert abs(delay(samples, whole, 7)) < (0.3 if name == "vbr.mp3" else 0.002)
    assert delay(samples, whole, 14) == 0


@pytest.mark.parametrize("name", ["mono.ogg", "stereo.ogg", "opus.opus", "plain.flac"])
def test_a_checksum_finds_a_single_wrong_byte(name, read):
    data = bytearray(encoded(name))
    data[len(data) // 2] ^= 1
    samples, problem = read(data)
    assert "damaged at" in problem
    assert delay(samples, read(encoded(name))[0], 14) == 0


def test_whole_packets_of_zeros_are_noticed_though_nothing_fails_to_decode(read):
    data, size = encoded("bare.mp3"), 384
    samples, problem = read(data[: 100 * size] + bytes(50 * size) + data[150 * size :])
    assert "damaged at 2.38 s; silence stands in for 1.22 s" in problem
    assert len(samples) == len(read(data)[0])


def test_a_fragmented_m4a_that_cannot_be_followed_past_damage_says_so(tmp_path):
    data = awkward.encode_with_av(CLIP, RATE, "ipod", "aac", frag_duration="2000000")
    (tmp_path / "clip").write_bytes(spoiled(data, (0.3, 0.6)))
    with pytest.warns(AudioWarning, match="cut off or damaged"):
        read_audio(tmp_path / "clip")


def with_a_jump(name, container, seconds):
    """Copy a file, with the timestamps of its second half put off."""
    buffer = io.BytesIO()
    with av.open(io.BytesIO(encoded(name))) as source, av.open(buffer, "w", container) as copy:
        stream = copy.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size:
                if packet.pts * packet.time_base > SECONDS / 2:
                    packet.pts = packet.dts = packet.pts + int(seconds / packet.time_base)
                packet.stream = stream
                copy.mux(packet)
    return buffer.getvalue()


@pytest.mark.parametrize(("name", "container"), [("opus.webm", "webm"), ("opus.opus", "ogg")])
@pytest.mark.parametrize("span", [(0, 0), (0.4, 0.6)])
def test_a_forged_timestamp_makes_no_more_silence_than_the_lost_bytes_held(
    name, container, span, read
):
    samples, _ = read(spoiled(with_a_jump(name, container, 3000), span))
    assert abs(len(samples) / RATE - SECONDS) < (1 if span[1] else 0.01)


TAGS = {"ID3v1": awkward.id3v1_tag(), "ID3v2": awkward.id3v2_tag(), "APE": awkward.ape_tag()}


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize(
    "name", ["vbr.mp3", "bare.mp3", "adts.aac", "mono.ogg", "stereo.ogg", "plain.flac"]
)
def test_a_tag_at_the_end_is_not_damage(name, tag, read):
    samples, problem = read(encoded(name) + TAGS[tag])
    assert problem is None
    assert 0 <= len(samples) - len(read(encoded(name))[0]) < 1152


@pytest.mark.parametrize("name", ["bare.mp3", "adts.aac"])
@pytest.mark.parametrize("before", [b"", awkward.id3v2_tag() + bytes(500)], ids=["bare", "padded"])
def test_a_recording_of_a_stream_may_start_within_a_packet(name, before, read):
    data = before + encoded(name)[1000:]
    samples, problem = read(data)
    assert problem is None
    part, _ = read(data, 9, 10)
    assert np.std(part - samples[9 * RATE : 10 * RATE]) < 0.2 * np.std(part)


@pytest.mark.parametrize("tag", [None, *TAGS])
@pytest.mark.parametrize("name", ["vbr.mp3", "bare.mp3", "adts.aac"])
def test_a_join_is_not_damage_and_excerpts_after_it_hold(name, tag, read):
    data = encoded(name) + TAGS.get(tag, b"") + encoded(name)
    samples, problem = read(data)
    assert problem is None
    assert abs(len(samples) / RATE - 2 * SECONDS) < 0.15
    part, _ = read(data, 25, 26)
    assert np.std(part - samples[25 * RATE : 26 * RATE]) < 0.2 * np.std(part)
