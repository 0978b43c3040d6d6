"""Locates and measures lost audio from the arrival times of blocks.

Scheduling can only delay a block, so the minimum latency over several blocks estimates the capture time. After a
suspected gap, blocks are buffered until that estimate exists. The reference is a sliding window, so clock drift does
not accumulate into a gap.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from auricle.constants import HOP_S
from auricle.sources.base import Dropout

_WINDOW_BLOCKS = 16
_MAX_DELAY_S = 3 * HOP_S  # A longer delay between blocks may be a stall, for which ALSA reports no overrun.
_MEASUREMENT_S = 6 * HOP_S


class Block(NamedTuple):
    samples: np.ndarray
    arrival_s: float  # on the monotonic clock
    is_discontinuous: bool  # An overrun or a restart preceded this block.


class GapDetector:
    def __init__(self, block_s: float) -> None:
        self._block_s = block_s
        self._block_count = 0
        self._last_arrival_s = 0.0
        # An offset is a block's arrival time minus its position in the stream. A gap increases it by its duration.
        self._offsets_s: deque[float] = deque(maxlen=_WINDOW_BLOCKS)
        self._pending: list[Block] = []
        self._pending_offset_s = 0.0  # the minimum over the pending blocks

    def push_block(self, block: Block) -> Iterator[Block | Dropout]:
        offset_s = block.arrival_s - self._block_count * self._block_s
        is_suspect = block.is_discontinuous or block.arrival_s - self._last_arrival_s > self._block_s + _MAX_DELAY_S
        self._block_count += 1
        self._last_arrival_s = block.arrival_s
        if block.is_discontinuous:
            yield from self.flush_blocks()
        if not self._offsets_s or not (is_suspect or self._pending):
            self._offsets_s.append(offset_s)
            yield block
            return
        self._pending_offset_s = min(self._pending_offset_s, offset_s) if self._pending else offset_s
        self._pending.append(block)
        if self._pending_offset_s - min(self._offsets_s) < HOP_S:
            yield from self.flush_blocks()
        elif block.arrival_s - self._pending[0].arrival_s >= _MEASUREMENT_S:
            yield from self.flush_blocks(is_gap_confirmed=True)

    def flush_blocks(self, is_gap_confirmed: bool = False) -> Iterator[Block | Dropout]:
        """Yields the pending blocks. Late ones are taken as contiguous unless a gap is confirmed or was reported."""
        blocks, self._pending = self._pending, []
        if blocks and (is_gap_confirmed or blocks[0].is_discontinuous):
            yield Dropout(max(self._pending_offset_s - min(self._offsets_s), HOP_S))
            self._offsets_s.clear()
            self._offsets_s.append(self._pending_offset_s)
        yield from blocks
