"""Reads audio files and pipes a block at a time."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.dsp.pcm import check_format
from auricle.errors import AudioError
from auricle.formats import channel_files
from auricle.formats.decoder import Decoder
from auricle.formats.decoder_selection import STANDARD_INPUT as STANDARD_INPUT
from auricle.formats.decoder_selection import open_decoder
from auricle.formats.discovery import find_single_input
from auricle.formats.pcm_streams import PcmLayout

log = logging.getLogger(__name__)

RAW_SUBTYPES = {"s16le": "PCM_16", "s24le": "PCM_24", "s32le": "PCM_32", "f32le": "FLOAT"}
_INTEGER_TYPES = {"PCM_16": "int16", "PCM_24": "int32", "PCM_32": "int32"}
_FILE_BLOCK_S = 1.024
_PIPE_BLOCK_S = 0.032  # A pipe may be live, and a read waits for its whole block.


@dataclass(frozen=True)
class RawFormat:
    """Describes audio that has no header."""

    encoding: str  # a key of RAW_SUBTYPES
    rate_hz: int
    channels: int


class AudioFile:
    """An audio or video file, standard input, a pattern of per-channel files, or a directory with one of those.

    It must fit `array`, if one is given.
    """

    reference_count = 0  # columns of playback reference after the file's channels, in each block

    def __init__(self, path: str | os.PathLike[str], array: MicArray | None, raw: RawFormat | None = None) -> None:
        if array and raw:
            check_format(array, raw.rate_hz, raw.channels)
        self._name = _get_name(path)
        self._start_sample = 0
        if path != STANDARD_INPUT and Path(path).is_dir():
            path = find_single_input(Path(path))
        with contextlib.ExitStack() as stack:
            if channel_files.is_pattern(Path(path)):
                self._decoder = self._open_channel_files(Path(path), array, stack)
            else:
                raw_layout = PcmLayout(raw.rate_hz, raw.channels, RAW_SUBTYPES[raw.encoding]) if raw else None
                self._decoder = open_decoder(path, raw_layout, stack)
            for warning in self._decoder.warnings:
                log.warning("%s %s", self._name, warning)
            if array and self._decoder.distorts_phase:
                log.warning(
                    "%s has a codec that alters the phases between channels, so directions may be far off; "
                    "record as WAV or FLAC",
                    self._name,
                )
            layout = self._decoder.layout
            sample_count = self._decoder.sample_count
            self.is_pipe = self._decoder.is_pipe
            self.rate_hz = layout.rate_hz
            self.channels = layout.channels
            self.duration_s = None if sample_count is None else sample_count / layout.rate_hz
            self.is_high_resolution = layout.subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
            self._path = Path(path)
            if array:
                self.check_array(array)
            self._resources = stack.pop_all()

    def check_array(self, array: MicArray) -> None:
        """Raises AudioError unless the sample rate is supported and the channel count is that of `array`."""
        if self.channels == 1:
            channel_files.check_not_in_take(self._path)
        check_format(array, self.rate_hz, self.channels)

    def _open_channel_files(self, pattern: Path, array: MicArray | None, stack: contextlib.ExitStack) -> Decoder:
        decoders = {}
        for path in channel_files.list_channel_files(pattern, array.channels if array else None):
            with prefix_errors(path.name):
                decoders[path.name] = open_decoder(path, None, stack)
        return channel_files.ChannelFilesDecoder(decoders)

    @property
    def is_damaged(self) -> bool:
        """Whether audio is known to be missing. `read_blocks` logs the cause when it ends."""
        return self._decoder.damage is not None

    def seek(self, sample: int) -> None:
        """Start at `sample`, at the file's rate. Call it at most once, before `read_blocks`."""
        self._start_sample = sample
        if sample:
            self._decoder.seek(sample)

    def read_blocks(self) -> Iterator[np.ndarray]:
        """(samples, channels), in a dtype that holds the samples losslessly."""
        decoder = self._decoder
        dtype = _INTEGER_TYPES.get(decoder.layout.subtype, "float32")
        block_samples = round(self.rate_hz * (_PIPE_BLOCK_S if self.is_pipe else _FILE_BLOCK_S))
        end_sample = self._start_sample
        while len(block := decoder.read(block_samples, dtype)):
            end_sample += len(block)
            yield block
        if end_sample == 0 and decoder.damage:
            raise AudioError(f"its audio is damaged ({decoder.damage}); copy or export it again")
        if end_sample == 0:
            raise AudioError("is empty: it has no samples; check that the recording really started")
        if decoder.damage:
            end_s = end_sample / self.rate_hz
            log.warning("%s is damaged or cut short (%s); using its first %.1f s", self._name, decoder.damage, end_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()


def _get_name(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


@contextlib.contextmanager
def prefix_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Prefix the message of any AudioError with the file's name."""
    try:
        yield
    except AudioError as error:
        raise AudioError(f"{_get_name(path)}: {error}") from None


@contextlib.contextmanager
def redirect_warnings(handle_message: Callable[[str], object] = str) -> Iterator[None]:
    """Pass the warnings about files to `handle_message` instead of logging them. By default they are discarded."""

    def filter_record(record: logging.LogRecord) -> bool:
        handle_message(record.getMessage())
        return False

    log.addFilter(filter_record)
    try:
        yield
    finally:
        log.removeFilter(filter_record)


def split_blocks(file: AudioFile, duration_s: float = 0.512) -> Iterator[np.ndarray]:
    """The file's audio in blocks of at most `duration_s`. The default is the interval of the health checks."""
    sample_count = round(duration_s * file.rate_hz)
    for block in file.read_blocks():
        for start in range(0, len(block), sample_count):
            yield block[start : start + sample_count]
