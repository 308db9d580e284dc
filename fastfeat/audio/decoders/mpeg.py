"""Where the packets of an MP3, MP2 or bare AAC file lie, in bytes and in time.

These files have no timestamps: each packet's header gives its size and length, and the next packet
follows. FFmpeg passes over whatever breaks that chain, and does not say how much it was.
"""

from __future__ import annotations

import re
import struct
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from fastfeat.audio.decoders.sources import TAG

_INDEX_STRIDE = 16
_CHUNK_BYTES = 2**18
_LARGEST_PACKET, _SMALLEST_PACKET = 8192, 24
_HEADER_BYTES = 7
_TOTALS_BYTES = 1500  # more than the packet that holds them
_PROOF_PACKETS = 4  # noise passes for one header every few kilobytes, but never for a chain

_AAC_RATES = (
    96000,
    88200,
    64000,
    48000,
    44100,
    32000,
    24000,
    22050,
    16000,
    12000,
    11025,
    8000,
    7350,
)
_MPEG1_RATES = (44100, 48000, 32000)
_MPEG1_KBPS = {
    1: range(32, 449, 32),
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_MPEG2_KBPS = dict.fromkeys((2, 3), (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160))
_MPEG2_KBPS[1] = (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256)

_SYNC = re.compile(rb"\xff(?=[\xe0-\xfe][^\xf0-\xff])")
_TOTALS = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{8})", re.DOTALL)


@dataclass(frozen=True)
class Run:
    """Packets that follow one another. Times are in seconds from the file's first packet."""

    start: float
    stop: float | None
    stop_offset: int | None
    follows_damage: bool
    is_padded: bool  # it ends the file, whose header gives the length without the padding
    times: array[float]  # from `start`, of every few packets
    offsets: array[int]


@dataclass
class _Chain:
    start: int
    stop: int
    packets: int = 0
    seconds: float = 0.0
    last_size: int = 0
    last_seconds: float = 0.0
    ends_in_tag: bool = False
    times: array[float] = field(default_factory=lambda: array("d"))
    offsets: array[int] = field(default_factory=lambda: array("q"))


@lru_cache(maxsize=256)
def find_runs(path: str, version: Hashable, offset: int, is_aac: bool) -> list[Run]:
    """Map a file whose first packet is at `offset`. Damage leaves time between two runs."""
    with Path(path).open("rb") as file:
        chains = _chains(file, offset, is_aac)
        stated = _stated_packets(file, offset, chains[-1].stop)
    lost = _lost_packets(chains, stated)
    is_stated = sum(chain.packets for chain in chains) + sum(filter(None, lost)) == stated
    runs: list[Run] = []
    time = 0.0
    for chain, before, after in zip(chains, [None, *lost], [*lost, None], strict=True):
        start, time = time, time + chain.seconds
        stop: tuple[float | None, int | None] = time, chain.stop
        is_last = chain is chains[-1]
        if after is not None:  # the damage may begin anywhere in the last packet
            stop = time - chain.last_seconds, chain.stop - chain.last_size
            time += after * chain.last_seconds
        elif is_last and not (chain.ends_in_tag or is_stated):
            stop = None, None  # FFmpeg may make sense of what is left
        is_padded = is_last and is_stated
        runs.append(Run(start, *stop, before is not None, is_padded, chain.times, chain.offsets))
    return runs


def _chains(file: BinaryIO, offset: int | None, is_aac: bool) -> list[_Chain]:
    chains: list[_Chain] = []
    while offset is not None:
        chain = _Chain(offset, offset)
        chains.append(chain)
        while True:
            _follow(chain, file, is_aac)
            offset, chain.ends_in_tag = _next_chain(file, chain, is_aac)
            if not (is_aac and offset and _read(file, chain.stop, 3) == b"ID3"):
                break
            chain.stop = offset  # FFmpeg reads on through such a tag within AAC
    return chains if chains[0].packets else chains[1:] or chains  # a file may start with junk


def _follow(chain: _Chain, file: BinaryIO, is_aac: bool) -> None:
    """Extend a chain for as long as one packet leads to the next."""
    measure, width = (_aac_packet, _HEADER_BYTES) if is_aac else (_mpeg_packet, 3)
    count, time = chain.packets, chain.seconds
    size, seconds = chain.last_size, chain.last_seconds
    at = 1
    while at:
        data = _read(file, chain.stop, _CHUNK_BYTES)
        at, end = 0, len(data) - _HEADER_BYTES
        while at <= end and (packet := measure(data[at : at + width])):
            if not count % _INDEX_STRIDE:
                chain.times.append(time)
                chain.offsets.append(chain.stop + at)
            size, seconds = packet
            at += size
            time += seconds
            count += 1
        chain.stop += at
    chain.packets, chain.seconds, chain.last_size, chain.last_seconds = count, time, size, seconds


def _next_chain(file: BinaryIO, chain: _Chain, is_aac: bool) -> tuple[int | None, bool]:
    """Return where packets resume after a chain, and whether tags or a new file come between."""
    measure, width = (_aac_packet, _HEADER_BYTES) if is_aac else (_mpeg_packet, 3)
    is_tag = _read(file, chain.stop, 3) == b"TAG"
    # A last packet that was cut short overlaps what follows it.
    start = chain.stop - chain.last_size + 1
    while data := _read(file, start, _CHUNK_BYTES + _PROOF_PACKETS * _LARGEST_PACKET):
        for match in _SYNC.finditer(data, 0, _CHUNK_BYTES + 2):
            at = found = match.start()
            second = None
            for _ in range(_PROOF_PACKETS):
                if at + _HEADER_BYTES > len(data) or not (packet := measure(data[at : at + width])):
                    break
                at += packet[0]
                second = second or at
            else:
                is_tag = is_tag or any(
                    (TAG.search(data, 0, found), _TOTALS.search(data, found, found + 64))
                )
                # After a tag, an MP3 usually has a packet of totals, which holds no sound.
                return start + (second if is_tag and second and not is_aac else found), is_tag
        is_tag = is_tag or TAG.search(data) is not None
        start += _CHUNK_BYTES
    return None, is_tag


def _stated_packets(file: BinaryIO, start: int, stop: int) -> int | None:
    """Return the count that the encoder put before these bytes, if it was meant for all of them."""
    totals = _TOTALS.search(_read(file, max(0, start - _TOTALS_BYTES), min(start, _TOTALS_BYTES)))
    packets, size = struct.unpack(">II", totals[1]) if totals else (None, 0)
    return packets if abs(stop - start - size) < _TOTALS_BYTES else None


def _lost_packets(chains: list[_Chain], stated: int | None) -> list[int | None]:
    """Return how many packets each break has cost; None where files were merely joined."""
    holes = [
        None if chain.ends_in_tag else max(0, after.start - chain.stop)
        for chain, after in pairwise(chains)
    ]
    lost_bytes = sum(filter(None, holes))
    if not lost_bytes:
        return holes
    packets = sum(chain.packets for chain in chains)
    if stated and 0 <= stated - packets <= lost_bytes / _SMALLEST_PACKET:
        per_byte = (stated - packets) / lost_bytes
    else:  # exact only at a constant bit rate
        per_byte = packets / sum(chain.stop - chain.start for chain in chains)
    return [hole and round(hole * per_byte) for hole in holes]


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


@lru_cache(maxsize=4096)
def _aac_packet(header: bytes) -> tuple[int, float] | None:
    """Return the size and the seconds of the ADTS packet that starts so, if one does."""
    sync, flags, coding, high, middle, low, blocks = header
    size, rate = (high & 3) << 11 | middle << 3 | low >> 5, coding >> 2 & 15
    if sync != 0xFF or flags & 0xF6 != 0xF0 or rate >= len(_AAC_RATES) or size < _HEADER_BYTES:
        return None
    return size, 1024 * (1 + (blocks & 3)) / _AAC_RATES[rate]


@lru_cache(maxsize=4096)
def _mpeg_packet(header: bytes) -> tuple[int, float] | None:
    """Return the same for MPEG audio of layer 1, 2 or 3."""
    sync, kind, coding = header
    version, layer = kind >> 3 & 3, 4 - (kind >> 1 & 3)
    bit_rate, rate, padding = coding >> 4, coding >> 2 & 3, coding >> 1 & 1
    is_reserved = version == 1 or layer == 4 or bit_rate in (0, 15) or rate == 3
    if sync != 0xFF or kind < 0xE0 or is_reserved:
        return None
    is_mpeg1 = version == 3
    frames = {1: 384, 2: 1152, 3: 1152 if is_mpeg1 else 576}[layer]
    hertz = _MPEG1_RATES[rate] // {3: 1, 2: 2, 0: 4}[version]
    kbps = (_MPEG1_KBPS if is_mpeg1 else _MPEG2_KBPS)[layer][bit_rate - 1]
    slot = 4 if layer == 1 else 1
    return (125 * kbps * frames // (hertz * slot) + padding) * slot, frames / hertz
