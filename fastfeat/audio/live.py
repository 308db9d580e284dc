"""Blocks of live audio, as they arrive, turned into the samples that a file would give."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from fastfeat.audio.conditioning import Resampler, as_floats, mixed_down
from fastfeat.audio.decoders.sources import MAX_CHANNELS, ArraySource, Samples, Undecodable
from fastfeat.audio.reading import blaming, checked_rate

_MIX_SECONDS = 0.05  # the signs of channels are chosen this often, whatever the blocks are


class LiveInput:
    """Takes (frames,) or (frames, channels) at `rate`, and gives float32 mono at `new_rate`."""

    def __init__(self, rate: int, new_rate: int) -> None:
        rate = checked_rate("rate", rate)
        self._rate, self._size = rate, max(256, round(_MIX_SECONDS * rate))
        self._resampler = Resampler(rate, new_rate) if rate != new_rate else None
        self._unmixed: Samples | None = None
        self._to_mix: deque[Samples] = deque()
        self._mixer = mixed_down(map(deque.popleft, repeat(self._to_mix)), 0, self._size)

    def push(self, samples: ArrayLike) -> Iterator[Samples]:
        """Yield what is ready. A block that is refused leaves the stream as it was."""
        if not np.size(samples):
            return
        with blaming("the stream"):
            source = ArraySource((samples, self._rate))
            blocks = list(as_floats(source.read(0, None)))
            held = np.empty((source.channels, 0), np.float32)
            held = held if self._unmixed is None else self._unmixed
            if source.channels != len(held) or source.channels > MAX_CHANNELS:
                raise Undecodable(
                    f"a block has {source.channels} channels; every block is (frames,) or "
                    f"(frames, channels), with the same number of channels, up to {MAX_CHANNELS}"
                )
        for block in blocks:
            held = np.concatenate([held, block], axis=1)
            ready = held.shape[1] // self._size * self._size if len(held) > 1 else held.shape[1]
            self._unmixed = held[:, ready:]
            yield from self._converted(held[:, :ready])
            held = self._unmixed

    def close(self) -> Iterator[Samples]:
        """Yield the rest."""
        if self._unmixed is not None:
            yield from self._converted(self._unmixed)
        if self._resampler:
            yield from self._resampler.close()

    def _converted(self, frames: Samples) -> Iterator[Samples]:
        size = self._size if len(frames) > 1 else max(1, frames.shape[1])
        for start in range(0, frames.shape[1], size):
            mono = frames[0]
            if len(frames) > 1:
                self._to_mix.append(frames[:, start : start + size])
                mono = next(self._mixer)
            yield from self._resampler.push(mono) if self._resampler else [mono]
