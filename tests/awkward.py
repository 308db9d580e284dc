"""One clip, written in the many awkward ways that real audio files turn up."""

import io
import math
import struct
import zlib

import av
import numpy as np
import soundfile as sf

MAX_PEAK = 0.8
CD_RATE = 44_100
VIDEO_RATE = 48_000
WRITE_BLOCK = 16_384
UNKNOWN_SIZE = 0xFFFFFFFF
MPEG1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)

# Byte offsets in the 44-byte header that plain_wav() writes.
RIFF_SIZE_AT = 4
CHANNELS_AT = 22
RATE_AT = 24
DATA_SIZE_AT = 40
WAV_HEADER_SIZE = 44


def write_awkward_files(clip, rate, folder):
    """Write a mono clip of a second or more under `folder`; return {kind: {name: path}}.

    "same" files should all give about the result of same/reference.wav, "edge" files are valid but
    hold little or no sound, and "broken" files are damaged or not audio.
    """
    clip = np.asarray(clip, np.float64)
    clip = clip * min(1.0, MAX_PEAK / np.abs(clip).max())
    paths = {}
    for kind, files in {"same": same_files, "edge": edge_files, "broken": broken_files}.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        paths[kind] = {}
        for name, data in files(clip, rate):
            paths[kind][name] = folder / kind / name
            paths[kind][name].write_bytes(data)
    return paths


def resample(clip, rate, new_rate):
    """Change the rate of a mono clip by padding or cutting its spectrum."""
    if new_rate == rate:
        return clip
    seconds = len(clip) // rate + 2  # the spare silence keeps the two ends apart
    spectrum = np.fft.rfft(clip, seconds * rate)
    resampled = np.fft.irfft(spectrum, seconds * new_rate) * (new_rate / rate)
    return resampled[: round(len(clip) * new_rate / rate)]


def stereo(clip, left=1.0, right=1.0):
    """Put a mono clip on two channels, each with its own gain."""
    return np.column_stack([left * clip, right * clip])


def surround(clip):
    """Spread a mono clip over 5.1 channels, leaving the subwoofer silent."""
    return np.column_stack([gain * clip for gain in (1, 1, 0.7, 0, 0.3, 0.3)])


def encode(
    samples,
    rate,
    container="WAV",
    subtype="PCM_16",
    bitrate_mode=None,
):
    """Return the bytes of an audio file written by libsndfile."""
    if subtype not in {"FLOAT", "DOUBLE"}:
        samples = np.clip(samples, -1.0, 1.0)
    buffer = io.BytesIO()
    with sf.SoundFile(
        buffer,
        "w",
        samplerate=rate,
        channels=1 if samples.ndim == 1 else samples.shape[1],
        format=container,
        subtype=subtype,
        compression_level=0.4 if bitrate_mode else None,
        bitrate_mode=bitrate_mode,
    ) as output:
        # One very long write can overflow the stack of the Vorbis encoder.
        for start in range(0, len(samples), WRITE_BLOCK):
            output.write(samples[start : start + WRITE_BLOCK])
    return buffer.getvalue()


def encode_mp3(samples, rate, bitrate_mode):
    """Return an MP3 file with a CONSTANT or VARIABLE bit rate."""
    return encode(samples, rate, "MP3", "MPEG_LAYER_III", bitrate_mode)


def encode_with_av(clip, rate, container, codec, **options):
    """Return a mono clip as a stereo file in a format that libsndfile lacks."""
    planes = np.ascontiguousarray(stereo(clip).T, dtype=np.float32)
    frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout="stereo")
    frame.sample_rate = rate
    frame.pts = 0
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="stereo")
        # At higher rates, the LAME in PyAV 19.2 overflows its buffer when it is flushed.
        stream.codec_context.bit_rate = 128_000 if codec == "libmp3lame" else 160_000
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return buffer.getvalue()


def patch(data, offset, layout, value):
    """Overwrite one header field, given its offset and struct layout."""
    patched = bytearray(data)
    struct.pack_into(layout, patched, offset, value)
    return bytes(patched)


def riff_chunk(name, body):
    """Return a RIFF chunk, padded to an even length."""
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def plain_wav(clip, rate, before=b"", after=b""):
    """Return a mono 16-bit WAV file, with optional chunks around the samples."""
    pcm = np.round(clip * 32_767).astype("<i2").tobytes()
    fmt = riff_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, rate, 2 * rate, 2, 16))
    data = riff_chunk(b"data", pcm)
    return riff_chunk(b"RIFF", b"WAVE" + fmt + before + data + after)


def title_chunk(title):
    """Return a WAV LIST chunk that holds a title."""
    return riff_chunk(b"LIST", b"INFO" + riff_chunk(b"INAM", title + b"\0"))


def with_wav_sizes(wav, riff_size, data_size):
    """Replace both length fields of a plain WAV file."""
    wav = patch(wav, RIFF_SIZE_AT, "<I", riff_size)
    return patch(wav, DATA_SIZE_AT, "<I", data_size)


def without_flac_length(flac):
    """Mark a FLAC file's length and checksum unknown, as encoding to a pipe does."""
    (fields,) = struct.unpack_from(">Q", flac, 18)  # low 36 bits: the frame count
    return flac[:18] + struct.pack(">Q", fields >> 36 << 36) + bytes(16) + flac[42:]


def without_mp3_length(mp3):
    """Drop the leading Xing frame, which holds the length, from a 44.1 kHz MP3."""
    size = 144_000 * MPEG1_KBPS[mp3[2] >> 4] // CD_RATE + (mp3[2] >> 1 & 1)
    if b"Xing" not in mp3[:size]:
        raise ValueError("the MP3 encoder wrote no Xing frame")
    return mp3[size:]


def cover_png(side=300):
    """Return a picture of coloured noise, about as heavy as a real album cover."""

    def chunk(name, body):
        checksum = struct.pack(">I", zlib.crc32(name + body))
        return struct.pack(">I", len(body)) + name + body + checksum

    rng = np.random.default_rng(0)
    rows = b"".join(b"\0" + rng.bytes(3 * side) for _ in range(side))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def id3v2_tag():
    """Return an ID3v2.3 tag with a title and a front cover."""
    frames = {
        b"TIT2": b"\x01" + "Été".encode("utf-16"),
        b"APIC": b"\0image/png\0\x03\0" + cover_png(),
    }
    body = b"".join(
        name + struct.pack(">IH", len(content), 0) + content for name, content in frames.items()
    )
    body += bytes(1024)
    size = bytes(len(body) >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"ID3\x03\0\0" + size + body


def id3v1_tag():
    """Return the 128-byte tag that old programs put at the end of an MP3 file."""
    return (b"TAG" + "Été".encode("latin-1")).ljust(127, b"\0") + b"\xff"


def ape_tag():
    """Return an APEv2 tag with a front cover."""
    cover = cover_png()
    item = struct.pack("<II", len(cover), 2) + b"Cover Art (Front)\0" + cover
    header, footer = (
        b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags)
        for flags in (0xA0000000, 0x80000000)
    )
    return header + item + footer


def apple_double():
    """Return the metadata file that macOS leaves beside a copied audio file."""
    header = struct.pack(">II16sH", 0x00051607, 0x00020000, b"Mac OS X".ljust(16), 2)
    entries = struct.pack(">6I", 9, 50, 3760, 2, 3810, 286)
    return (header + entries).ljust(4096, b"\0")


def lossless_files(clip, rate):
    """Yield the clip in uncompressed and losslessly compressed formats."""
    yield "reference.wav", encode(clip, rate, subtype="FLOAT")
    for name, container, subtype in (
        ("pcm8.wav", "WAV", "PCM_U8"),
        ("pcm16.wav", "WAV", "PCM_16"),
        ("pcm24.wav", "WAV", "PCM_24"),
        ("pcm32.wav", "WAV", "PCM_32"),
        ("float64.wav", "WAV", "DOUBLE"),
        ("extensible.wav", "WAVEX", "PCM_24"),
        ("rf64.wav", "RF64", "PCM_16"),
        ("pcm16.au", "AU", "PCM_16"),
        ("pcm16.aiff", "AIFF", "PCM_16"),
        ("pcm24.flac", "FLAC", "PCM_24"),
    ):
        yield name, encode(clip, rate, container, subtype)

    bext = riff_chunk(b"bext", b"Field recording".ljust(603, b"\0"))
    title = title_chunk(b"Take 1")
    yield "bext_and_list_chunks.wav", plain_wav(clip, rate, bext, title)
    yield "latin1_title.wav", plain_wav(clip, rate, title_chunk(b"\xc9t\xe9"))

    wav = plain_wav(clip, rate)
    yield "streamed_size_zero.wav", with_wav_sizes(wav, 0, 0)
    yield "streamed_size_max.wav", with_wav_sizes(wav, UNKNOWN_SIZE, UNKNOWN_SIZE)
    yield "streamed_never_closed.wav", with_wav_sizes(wav, WAV_HEADER_SIZE - 8, 0)

    flac = encode(clip, rate, "FLAC")
    yield "pcm16.flac", flac
    yield "streamed_no_length.flac", without_flac_length(flac)

    yield "UPPER_CASE.WAV", wav
    yield "really_flac.wav", flac
    yield "really_wav.mp3", wav
    yield "Été à Kraków, 夜の曲 (take 2) [live].wav", wav


def lossy_files(clip, rate):
    """Yield the clip in lossy formats, and in the others that libsndfile lacks."""
    cd = resample(clip, rate, CD_RATE)
    video = resample(clip, rate, VIDEO_RATE)
    yield "vorbis.ogg", encode(stereo(cd), CD_RATE, "OGG", "VORBIS")
    yield "opus.opus", encode(stereo(video), VIDEO_RATE, "OGG", "OPUS")

    cbr = encode_mp3(stereo(cd), CD_RATE, "CONSTANT")
    vbr = encode_mp3(stereo(cd), CD_RATE, "VARIABLE")
    halves = np.array_split(stereo(cd), 2)
    yield "cbr.mp3", cbr
    yield "vbr.mp3", vbr
    yield "vbr_no_length_header.mp3", without_mp3_length(vbr)
    yield "id3_and_cover.mp3", id3v2_tag() + cbr + id3v1_tag()
    yield "two_joined.mp3", b"".join(encode_mp3(h, CD_RATE, "CONSTANT") for h in halves)
    yield "mono_22050.mp3", encode_mp3(resample(clip, rate, 22_050), 22_050, "VARIABLE")
    yield "really_mp3.wav", cbr

    m4a = encode_with_av(cd, CD_RATE, "ipod", "aac")
    yield "aac.m4a", m4a
    yield "really_m4a.mp3", m4a
    yield "alac.m4a", encode_with_av(cd, CD_RATE, "ipod", "alac")
    yield "adts.aac", encode_with_av(cd, CD_RATE, "adts", "aac")
    yield "opus.webm", encode_with_av(video, VIDEO_RATE, "webm", "libopus")


def signal_files(clip, rate):
    """Yield the clip at other rates, channel layouts, levels and offsets."""
    for new_rate in (CD_RATE, VIDEO_RATE, 96_000):
        yield f"rate_{new_rate}.wav", encode(resample(clip, rate, new_rate), new_rate)
    yield "stereo.wav", encode(stereo(clip), rate)
    yield "stereo_left_silent.wav", encode(stereo(clip, left=0), rate)
    # Float samples, so that the two channels cancel exactly.
    opposed = stereo(clip, right=-1)
    yield "stereo_opposite_phase.wav", encode(opposed, rate, subtype="FLOAT")
    yield "surround_5_1.wav", encode(surround(clip), rate, "WAVEX")
    yield "quieter_30_db.wav", encode(clip * 10 ** (-30 / 20), rate)
    yield "float_in_int16_range.wav", encode(clip * 32_768, rate, subtype="FLOAT")
    yield "dc_offset.wav", encode(clip + 0.15, rate)
    yield "silence_before.wav", encode(np.pad(clip, (10 * rate, 0)), rate)
    yield "silence_after.wav", encode(np.pad(clip, (0, 10 * rate)), rate)


def same_files(clip, rate):
    """Yield files that all hold the same music."""
    yield from lossless_files(clip, rate)
    yield from lossy_files(clip, rate)
    yield from signal_files(clip, rate)


def edge_files(clip, rate):
    """Yield valid files with little or no sound in them."""
    start = min(int(np.abs(clip).argmax()), len(clip) - rate // 2)
    loud = clip[start:]
    yield "all_silence.wav", plain_wav(np.zeros(5 * rate), rate)
    yield "constant_level.wav", plain_wav(np.full(5 * rate, 0.25), rate)
    yield "half_second.wav", plain_wav(loud[: rate // 2], rate)
    yield "ten_milliseconds.wav", plain_wav(loud[: rate // 100], rate)
    yield "one_sample.wav", plain_wav(loud[:1], rate)
    yield "zero_frames.wav", plain_wav(loud[:0], rate)


def broken_files(clip, rate):
    """Yield files that are damaged, or are not audio at all."""
    wav = plain_wav(clip, rate)
    yield "empty.wav", b""
    yield "text.wav", b"<html><body>404 Not Found</body></html>\n" * 20
    yield "._song.wav", apple_double()
    yield "header_only.wav", wav[:WAV_HEADER_SIZE]
    yield "header_cut_short.wav", wav[: WAV_HEADER_SIZE // 2]
    yield "header_missing.wav", wav[WAV_HEADER_SIZE:]
    yield "tag_only.mp3", id3v2_tag()

    for claimed in (0, 1, 2_000_000_000):
        yield f"claims_rate_{claimed}.wav", patch(wav, RATE_AT, "<I", claimed)
    for claimed in (0, 1000, 65_535):
        yield f"claims_channels_{claimed}.wav", patch(wav, CHANNELS_AT, "<H", claimed)

    for name, value in (("nan", math.nan), ("inf", math.inf)):
        spoiled = clip.copy()
        spoiled[rate // 2 :: rate] = value
        yield f"{name}_samples.wav", encode(spoiled, rate, subtype="FLOAT")

    cd = resample(clip, rate, CD_RATE)
    whole = {
        "wav": wav,
        "flac": encode(clip, rate, "FLAC"),
        "ogg": encode(cd, CD_RATE, "OGG", "VORBIS"),
        "mp3": encode_mp3(cd, CD_RATE, "CONSTANT"),
    }
    whole["m4a"] = encode_with_av(cd, CD_RATE, "ipod", "aac")
    for extension, data in whole.items():
        yield f"truncated.{extension}", data[: len(data) // 2 | 1]
