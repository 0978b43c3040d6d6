"""Packets, the same on UDP and serial. Both ends use this one codec."""

import enum
import json
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from auricle.events import Track
from auricle.formats.int24 import pack_int24
from auricle.link.status_fields import validate_status
from auricle.util.sectors import MAX_SECTORS, Sector

if TYPE_CHECKING:
    from auricle.link.server_transport import Subscriber

VERSION = 1
MAX_PACKET_BYTES = 1198  # Once encrypted, a packet fits the smallest MTU that IPv6 allows.

_HEADER = struct.Struct("<BBIIQ")
_CHECKSUM = struct.Struct("<I")
_TRACK = struct.Struct("<IHhBB")
_COMMAND = struct.Struct("<BIH")
MAX_BODY_BYTES = MAX_PACKET_BYTES - _HEADER.size - _CHECKSUM.size
_POSE = struct.Struct("<Hh")
_ATTENTION = struct.Struct("<IIII")
_SECTOR = struct.Struct("<HH")
_FOLLOW = 0xFFFF
_RELEASE = 0xFFFFFFFF
MAX_TRACK_ID = _RELEASE - 1
_SHIFTS = [np.array(shift, np.int32) for shift in range(17)]  # A ufunc would allocate an array for an int.
_MAX_SAMPLE = 2**53  # Receivers convert the clock to floating point and back.
_SOUNDING = 0x10
_OWN_VOICE = 0x20
_ECHO_CANCELLED = 0x40
_SPEAKING = 0x80


class PacketKind(enum.IntEnum):
    TRACKS = 1
    VOICE = 2
    OPUS = 3
    RAW = 4
    STATUS = 5
    COMMAND = 6
    POSE = 7
    REFUSAL = 8
    UTTERANCE_PCM = 9
    UTTERANCE_OPUS = 10
    UTTERANCE_EVENTS = 11
    ATTENTION = 12


UTTERANCE_KINDS = (PacketKind.UTTERANCE_PCM, PacketKind.UTTERANCE_OPUS, PacketKind.UTTERANCE_EVENTS)


class RefusalReason(enum.IntEnum):
    RECEIVER_LIMIT = 1
    ENCRYPTION_DISABLED = 2


class Streams(enum.IntFlag):
    """The streams of a subscription. Status is always sent."""

    TRACKS = 1
    VOICE = 2
    RAW = 4
    UTTERANCES = 8
    UTTERANCE_EVENTS = 16  # without their audio
    PREFER_COMMANDS = 64  # not a stream: the following policy, which expires with the subscription


DEFAULT_STREAMS = Streams.TRACKS | Streams.VOICE


class InvalidPacketError(Exception):
    """The packet is malformed, unauthenticated or of an unsupported version."""


class Packet(NamedTuple):
    kind: int
    sender: int  # random, and new at every start
    sequence: int  # counts this sender's packets of this kind, and wraps at 2**32
    sample: int  # on the sender's 16 kHz clock
    body: bytes


class Command(NamedTuple):
    streams: Streams
    steering_sequence: int  # increments with each steering request, so retransmission is idempotent; 0 for none
    azimuth_deg: float | None  # None to follow the talker
    is_speaking: bool = False  # the robot itself


class PoseReport(NamedTuple):
    sample: int
    yaw_deg: float
    pitch_deg: float


class AttentionRequest(NamedTuple):
    """Each sequence works like a Command's `steering_sequence`."""

    service: int = 0  # the sender whose track `locked_id` is
    lock_sequence: int = 0
    locked_id: int | None = None
    ignore_sequence: int = 0
    sectors: tuple[Sector, ...] = ()


Request = Command | PoseReport | AttentionRequest


@dataclass
class PacketWriter:
    """Encodes and sends one kind of packet in a single Python call, since it runs for every frame."""

    kind: int
    sender: int = 0
    sequence: int = 0
    subscribers: Sequence["Subscriber"] = ()
    shed_count: int = 0  # packets dropped by a full link

    def write_packet(self, sample: int, body: bytes) -> bytes:
        packet = _HEADER.pack(VERSION, self.kind, self.sender, self.sequence & 0xFFFFFFFF, sample) + body
        packet += _CHECKSUM.pack(zlib.crc32(packet))
        self.sequence += 1
        for subscriber in self.subscribers:
            if subscriber.fast_path:
                encrypt_packet, send_datagram, address = subscriber.fast_path
                try:
                    send_datagram(encrypt_packet(packet), address)
                    continue
                except OSError:
                    pass  # `transmit` retries, and starts the backoff.
            self.shed_count += not subscriber.transmit(packet, self.kind)
        return packet


def encode_packet(kind: int, sender: int, sequence: int, sample: int, body: bytes) -> bytes:
    return PacketWriter(kind, sender, sequence).write_packet(sample, body)


def decode_packet(data: bytes) -> Packet:
    if (
        not _HEADER.size + _CHECKSUM.size <= len(data) <= MAX_PACKET_BYTES
        or _CHECKSUM.pack(zlib.crc32(data[:-4])) != data[-4:]
    ):
        raise InvalidPacketError("wrong length or checksum")
    version, kind, sender, sequence, sample = _HEADER.unpack_from(data)
    if version != VERSION:
        raise InvalidPacketError(f"protocol version {version}, where this Auricle supports {VERSION}")
    if sample > _MAX_SAMPLE:
        raise InvalidPacketError("a sample index out of range")
    return Packet(kind, sender, sequence, sample, data[_HEADER.size : -4])


def encode_tracks(
    sources: Sequence[Track],
    open_ids: Sequence[int],
    sounding: bool = False,
    own_voice: bool = False,
    echo_cancelled: bool = False,
) -> bytes:
    """Every open track is in every packet, so no loss can hide a start or an end."""
    body = bytes([len(sources) | _SOUNDING * sounding | _OWN_VOICE * own_voice | _ECHO_CANCELLED * echo_cancelled])
    for track_id, azimuth_deg, elevation_deg, confidence, speech in sources:
        body += _TRACK.pack(
            track_id,
            round(azimuth_deg * 100) % 36000,
            round(elevation_deg * 100),
            round(confidence * 255),
            round(speech * 255),
        )
    if len(open_ids) > len(sources):
        unlisted_ids = sorted(set(open_ids) - {source.id for source in sources})
        body += struct.pack(f"<{len(unlisted_ids)}I", *unlisted_ids)
    return body


def parse_tracks(body: bytes) -> tuple[tuple[Track, ...], set[int], bool, bool, bool]:
    """The listed sources, the ids of all open tracks, and the three flags."""
    end = 1 + _TRACK.size * (body[0] & 15) if body else 1
    if len(body) < end or (len(body) - end) % 4:
        raise InvalidPacketError("a tracks packet of the wrong length")
    sources = tuple(
        Track(track_id, azimuth / 100, elevation / 100, confidence / 255, speech / 255)
        for track_id, azimuth, elevation, confidence, speech in _TRACK.iter_unpack(body[1:end])
    )
    if any(source.azimuth_deg >= 360 or abs(source.elevation_deg) > 90 for source in sources):
        raise InvalidPacketError("a direction out of range")
    open_ids = {source.id for source in sources} | {track_id for (track_id,) in struct.iter_unpack("<I", body[end:])}
    return sources, open_ids, body[0] & _SOUNDING > 0, body[0] & _OWN_VOICE > 0, body[0] & _ECHO_CANCELLED > 0


def encode_voice(voice_q23: np.ndarray) -> bytes:
    """Block floating point: a shift and 16-bit samples."""
    maximum = voice_q23.item(voice_q23.argmax())
    minimum = voice_q23.item(voice_q23.argmin())  # `max` is slower to call.
    shift = max(max(maximum, ~minimum).bit_length() - 15, 0)
    return bytes([shift]) + (voice_q23 >> _SHIFTS[shift]).astype("<i2").tobytes()


def parse_voice(body: bytes) -> np.ndarray:
    if len(body) % 2 == 0 or body[0] > 8:
        raise InvalidPacketError("a malformed voice packet")
    return np.frombuffer(body, "<i2", offset=1).astype(np.int32) << body[0]


def get_max_raw_sample_count(channels: int) -> int:
    return (MAX_BODY_BYTES - 1) // (3 * channels)


def encode_raw(pcm_q23: np.ndarray) -> bytes:
    return bytes([pcm_q23.shape[1]]) + pack_int24(pcm_q23)


def parse_raw(body: bytes) -> np.ndarray:
    if not body or body[0] == 0 or (len(body) - 1) % (3 * body[0]):
        raise InvalidPacketError("a malformed raw packet")
    # Each sample is read with the byte before it, which the shift drops.
    return (np.ndarray(len(body) // 3, "<i4", body, strides=3) >> 8).reshape(-1, body[0])


def encode_status(status: dict[str, Any]) -> bytes:
    # A status fits wbits=11, and initialising the default window takes longer than compressing.
    return zlib.compress(json.dumps(status, separators=(",", ":")).encode(), wbits=11)


def parse_status(body: bytes) -> dict[str, Any]:
    try:
        return validate_status(json.loads(zlib.decompressobj().decompress(body, 16384)))
    except (ValueError, RecursionError, zlib.error) as error:
        raise InvalidPacketError(f"a malformed status packet: {error}") from None


def encode_refusal(reason: RefusalReason) -> bytes:
    return encode_packet(PacketKind.REFUSAL, 0, 0, 0, bytes([reason]))


def encode_command(command: Command) -> bytes:
    azimuth = _FOLLOW if command.azimuth_deg is None else round(command.azimuth_deg * 100) % 36000
    return _COMMAND.pack(int(command.streams) | _SPEAKING * command.is_speaking, command.steering_sequence, azimuth)


def encode_pose(yaw_deg: float, pitch_deg: float) -> bytes:
    return _POSE.pack(round(yaw_deg % 360 * 100) % 36000, round(min(max(pitch_deg, -90), 90) * 100))


def encode_attention(request: AttentionRequest) -> bytes:
    locked_id = _RELEASE if request.locked_id is None else request.locked_id
    return _ATTENTION.pack(request.service, request.lock_sequence, locked_id, request.ignore_sequence) + b"".join(
        _SECTOR.pack(round(azimuth_deg * 100) % 36000, max(round(width_deg * 100), 1))
        for azimuth_deg, width_deg in request.sectors
    )


def _parse_attention(body: bytes) -> AttentionRequest:
    sector_count, remainder = divmod(len(body) - _ATTENTION.size, _SECTOR.size)
    if remainder or not 0 <= sector_count <= MAX_SECTORS:
        raise InvalidPacketError("an attention packet of the wrong length")
    service, lock_sequence, locked_id, ignore_sequence = _ATTENTION.unpack_from(body)
    sectors = tuple(
        Sector(azimuth / 100, width / 100) for azimuth, width in _SECTOR.iter_unpack(body[_ATTENTION.size :])
    )
    if not all(azimuth_deg < 360 and 0 < width_deg <= 360 for azimuth_deg, width_deg in sectors):
        raise InvalidPacketError("a sector out of range")
    return AttentionRequest(
        service, lock_sequence, None if locked_id == _RELEASE else locked_id, ignore_sequence, sectors
    )


def parse_command(packet: Packet) -> Request:
    if packet.kind == PacketKind.ATTENTION:
        return _parse_attention(packet.body)
    if packet.kind == PacketKind.POSE and len(packet.body) == _POSE.size:
        yaw, pitch = _POSE.unpack(packet.body)
        return PoseReport(packet.sample, yaw / 100, pitch / 100)
    if packet.kind != PacketKind.COMMAND or len(packet.body) != _COMMAND.size:
        raise InvalidPacketError("not a command")
    streams, steering_sequence, azimuth = _COMMAND.unpack(packet.body)
    if 36000 <= azimuth < _FOLLOW:
        raise InvalidPacketError("an azimuth out of range")
    return Command(
        Streams(streams & sum(Streams)),
        steering_sequence,
        None if azimuth == _FOLLOW else azimuth / 100,
        streams & _SPEAKING > 0,
    )
