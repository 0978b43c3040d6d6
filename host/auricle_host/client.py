"""Receives from `auricle run`.

from auricle_host.client import Client, Frame

with Client(subscribe="pi.local") as client:
    for event in client:
        if isinstance(event, Frame) and event.sources:
            print(event.sources[0].azimuth_deg)
"""

import os
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Self

from auricle.arrays.pose import check_pose, normalize_azimuth
from auricle.constants import RATE_HZ
from auricle.errors import AuricleError
from auricle.events import (
    CURRENT_TARGET_ID,
    Audio,
    Control,
    Frame,
    Gap,
    ReportPose,
    ReportSpeaking,
    SetFollowPolicy,
    SetIgnoredSectors,
    SetLock,
    SetSteering,
    Started,
    Status,
    Utterance,
    UtteranceAudio,
    UtteranceEnd,
    UtteranceStart,
)
from auricle.link import packets
from auricle.link.addresses import IntervalTimer, parse_address
from auricle.link.keys import check_plaintext_allowed, load_key
from auricle.link.packets import AttentionRequest, Command, PacketKind, Streams
from auricle.link.serial_line import DEFAULT_BAUD
from auricle.speech.collector import UtteranceCollector
from auricle.util.sectors import SectorLike, create_sectors
from auricle_host.receiver.assembler import REORDER_TIMEOUT_S, Assembler, Event
from auricle_host.receiver.transport import ClientTransport, SerialClientTransport, UdpClientTransport

__all__ = [
    "Audio",
    "Client",
    "Event",
    "Frame",
    "Gap",
    "Started",
    "Status",
    "Utterance",
    "UtteranceAudio",
    "UtteranceEnd",
    "UtteranceStart",
]

_RENEW_INTERVAL_S = 0.25  # The command is retransmitted, since any one packet may be lost.
_STREAMS = {str(stream.name).lower(): stream for stream in ~Streams.PREFER_COMMANDS}


class BaseClient:
    """Give one of `udp`, where a service sends to; `subscribe`, where one serves; `serial`; or an `inlet` of your own.

    UDP uses the file `key`, or else the default key. `no_encryption` selects plain UDP, on loopback only.
    Use it from one thread.
    """

    def __init__(
        self,
        *,
        udp: str | None = None,
        subscribe: str | None = None,
        serial: str | None = None,
        baud: int = DEFAULT_BAUD,
        key: str | os.PathLike[str] | None = None,
        no_encryption: bool = False,
        streams: Iterable[str] = ("tracks", "voice"),
        inlet: ClientTransport | None = None,
    ) -> None:
        if [bool(udp), bool(subscribe), bool(serial), bool(inlet)].count(True) != 1:
            raise AuricleError("give exactly one of udp, subscribe and serial")
        self._assembler = Assembler()
        self._client_id = secrets.randbits(32)
        self._sequence = 0
        self._renew_timer = IntervalTimer(_RENEW_INTERVAL_S)
        self._command = Command(Streams(0), 0, None)
        self._attention = AttentionRequest()
        self._locked_service: int | None = None  # the sender whose track was locked; None until one is known
        self._pose_body = b""
        self._pose_sent_s = 0.0
        self._clock_offset_s = -time.monotonic()
        self.select_streams(streams)
        self._transport: ClientTransport
        if inlet:
            self._transport = inlet
        elif serial:
            self._transport = SerialClientTransport(serial, baud)
        else:
            address = parse_address(udp, "127.0.0.1") if udp else parse_address(subscribe or "")
            if no_encryption:
                check_plaintext_allowed([address])
            self._transport = UdpClientTransport(address, load_key(key, address, no_encryption), subscribe=not udp)

    @property
    def problem(self) -> str:
        """Why nothing arrives over UDP, if that is known: an encryption mismatch, or the service's receiver limit."""
        return self._transport.problem if isinstance(self._transport, UdpClientTransport) else ""

    @property
    def counts(self) -> Counter[str]:
        """Packets so far: received, lost, late (or repeated) and damaged."""
        return self._assembler.counts

    @property
    def last_packet_error(self) -> str:
        """Why the last damaged packet was refused."""
        return self._assembler.last_packet_error

    def steer(self, azimuth_deg: float | None) -> None:
        """Steer the voice to `azimuth_deg`, or with None follow the talker. This persists across service restarts."""
        azimuth_deg = normalize_azimuth(azimuth_deg)
        self._command = self._command._replace(
            steering_sequence=self._command.steering_sequence + 1, azimuth_deg=azimuth_deg
        )
        if azimuth_deg is not None and self._attention.locked_id is not None:
            self.release()
        self._renew_timer.expire_now()

    def lock(self, track_id: int = CURRENT_TARGET_ID) -> None:
        """The voice and the head follow only this track, by default the current target, until `release`.

        The lock also ends with the track, and so with the service.
        """
        if not isinstance(track_id, Integral) or not 0 <= int(track_id) <= packets.MAX_TRACK_ID:
            raise AuricleError(f"track_id is {track_id!r:.40}; give the id of a track or of an utterance")
        self._request_lock(int(track_id))

    def release(self) -> None:
        self._request_lock(None)

    def _request_lock(self, track_id: int | None) -> None:
        self._attention = self._attention._replace(lock_sequence=self._attention.lock_sequence + 1, locked_id=track_id)
        self._locked_service = self._assembler.sender
        self._renew_timer.expire_now()

    def ignore(self, sectors: Iterable[SectorLike]) -> None:
        """Replace the service's ignored azimuths or (azimuth_deg, width_deg) sectors, also after its restart."""
        self._attention = self._attention._replace(
            ignore_sequence=self._attention.ignore_sequence + 1, sectors=create_sectors(sectors)
        )
        self._renew_timer.expire_now()

    def prefer_commands(self, is_enabled: bool = True) -> None:
        """While this client is subscribed, a talker who starts takes the voice from one who talks without a break."""
        streams = self._command.streams & ~Streams.PREFER_COMMANDS
        self._set_streams(streams | Streams.PREFER_COMMANDS if is_enabled else streams)

    @property
    def time_s(self) -> float:
        """The service's clock now, minus the link's latency."""
        return max(time.monotonic() + self._clock_offset_s, 0)

    def set_pose(self, yaw_deg: float, pitch_deg: float = 0, time_s: float | None = None) -> None:
        """Report the array's orientation, now or at `time_s`. Tracks and steering are then in the frame of that yaw."""
        time_s = self.time_s if time_s is None else time_s
        check_pose(time_s, yaw_deg, pitch_deg)
        self._pose_body = packets.encode_pose(yaw_deg, pitch_deg)
        self._pose_sent_s = time.monotonic()
        self._send_packet(PacketKind.POSE, max(round(time_s * RATE_HZ), 0), self._pose_body)

    def set_speaking(self, is_speaking: bool) -> None:
        """Report whether the robot itself is speaking, so that no head turns to it."""
        self._command = self._command._replace(is_speaking=bool(is_speaking))
        self._renew_timer.expire_now()

    def apply_control(self, control: Control) -> None:
        """Forward a sink's control to the service, if the protocol carries it."""
        match control:
            case SetSteering(azimuth_deg):
                self.steer(azimuth_deg)
            case SetLock(track_id):
                self._request_lock(track_id)
            case SetIgnoredSectors(sectors):
                self.ignore(sectors)
            case SetFollowPolicy(prefers_commands):
                self.prefer_commands(prefers_commands)
            case ReportPose(time_s, yaw_deg, pitch_deg):
                self.set_pose(yaw_deg, pitch_deg, time_s)
            case ReportSpeaking():
                self._send_packet(
                    PacketKind.COMMAND, 0, packets.encode_command(self._command._replace(is_speaking=True))
                )

    def _send_packet(self, kind: PacketKind, sample: int, body: bytes) -> None:
        self._sequence += 1
        self._transport.send(packets.encode_packet(kind, self._client_id, self._sequence, sample, body))

    def select_streams(self, streams: Iterable[str]) -> None:
        """Subscribe to some of "tracks", "voice", "raw", "utterances", and "utterance_events", which has no audio."""
        try:
            selected_streams = Streams(sum({_STREAMS[name.lower()] for name in streams}))
        except KeyError as error:
            raise AuricleError(f"there is no stream {error}; choose from {', '.join(_STREAMS)}") from None
        self._set_streams(selected_streams | self._command.streams & Streams.PREFER_COMMANDS)

    def _subscribe_to_utterances(self) -> None:
        self._set_streams(self._command.streams | Streams.UTTERANCES)

    def _set_streams(self, streams: Streams) -> None:
        self._command = self._command._replace(streams=streams)
        self._renew_timer.expire_now()

    def _send_requests(self) -> None:
        self._send_packet(PacketKind.COMMAND, 0, packets.encode_command(self._command))
        if self._attention.lock_sequence or self._attention.ignore_sequence:
            if self._locked_service is None:
                self._locked_service = self._assembler.sender
            request = self._attention._replace(service=self._locked_service or 0)
            self._send_packet(PacketKind.ATTENTION, 0, packets.encode_attention(request))
        if self._pose_body and time.monotonic() > self._pose_sent_s + _RENEW_INTERVAL_S:  # for a restarted service
            self._send_packet(PacketKind.POSE, round(self.time_s * RATE_HZ), self._pose_body)

    def receive(self, timeout_s: float = REORDER_TIMEOUT_S / 2) -> list[Event]:
        """Return pending events, waiting up to `timeout_s` for one. Call it regularly, or the subscription expires."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            if self._renew_timer or self._transport.is_new:
                self._transport.is_new = False
                self._send_requests()
            received_packets = self._transport.receive(
                min(max(deadline_s - time.monotonic(), 0), REORDER_TIMEOUT_S / 2)
            )
            now_s = time.monotonic()
            events = [event for data in received_packets for event in self._assembler.add_packet(data, now_s)]
            events += self._assembler.release_due_events(now_s)
            for event in events:
                if isinstance(event, Frame | Status):
                    self._clock_offset_s = event.time_s - now_s
            if events or now_s >= deadline_s:
                return events

    def close(self) -> list[Event]:
        """Return the events that remain in the reorder buffers."""
        self._transport.close()
        return self._assembler.flush_events()


class Client(BaseClient):
    """The blocking client. See `BaseClient` for its arguments and controls."""

    def __iter__(self) -> Iterator[Event]:
        while True:
            yield from self.receive(1)

    def utterances(self) -> Iterator[Utterance]:
        """Subscribe to utterances, and yield each one when it ends. Other events are discarded."""
        self._subscribe_to_utterances()
        return filter(None, map(UtteranceCollector().add_event, self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
