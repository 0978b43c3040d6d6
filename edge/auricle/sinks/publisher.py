"""Encodes events as packets for the subscribers of each stream, and turns their commands into controls."""

import contextlib
import secrets
from typing import TYPE_CHECKING, Any

import numpy as np

from auricle.config import ExternalOutputSettings
from auricle.constants import RATE_HZ
from auricle.events import (
    Frame,
    Handlers,
    RawAudio,
    ReportPose,
    ReportSpeaking,
    SetIgnoredSectors,
    SetLock,
    SetSteering,
    Started,
    Status,
    UtteranceAudio,
    UtteranceEnd,
    UtteranceStart,
    Voice,
)
from auricle.link import packets
from auricle.link.addresses import Address, parse_address
from auricle.link.keys import check_plaintext_allowed, load_key
from auricle.link.packets import UTTERANCE_KINDS, AttentionRequest, PacketKind, PoseReport, Streams
from auricle.link.server_transport import SerialServerTransport, ServerTransport, Subscriber, UdpServerTransport
from auricle.link.utterances import UtteranceWriter
from auricle.sinks.dispatcher import Dispatcher, Sink

if TYPE_CHECKING:
    from auricle.link.opus import OpusEncoder

_VOICE_PACKET_SAMPLES = 512
_MAX_REMEMBERED_SEQUENCES = 768
_STREAM_OF_KIND = {PacketKind.TRACKS: Streams.TRACKS, PacketKind.RAW: Streams.RAW, PacketKind.STATUS: Streams(0)}
_STREAM_OF_KIND |= dict.fromkeys((PacketKind.VOICE, PacketKind.OPUS), Streams.VOICE)
_STREAM_OF_KIND |= dict.fromkeys((PacketKind.UTTERANCE_PCM, PacketKind.UTTERANCE_OPUS), Streams.UTTERANCES)
_STREAM_OF_KIND[PacketKind.UTTERANCE_EVENTS] = Streams.UTTERANCE_EVENTS


class Publisher(Sink):
    def __init__(self, dispatcher: Dispatcher, transports: list[ServerTransport]) -> None:
        self._dispatcher = dispatcher
        self._transports = transports
        self._sequences: dict[tuple[int, type], int] = {}  # the latest of each client and type of control
        self._utterance_writers: dict[PacketKind, UtteranceWriter] = {}  # for the kinds that have subscribers
        self._subscriptions: list[tuple[Subscriber, Streams]] = []
        self._writers = {kind: packets.PacketWriter(kind) for kind in PacketKind}
        self._start_session()
        self._update_subscribers()

    def _start_session(self) -> None:
        sender_id = secrets.randbits(32)
        for writer in self._writers.values():
            writer.sender = sender_id
            writer.sequence = 0
        self._open_ids: list[int] = []
        self._opus: OpusEncoder | None = None
        self._pending_voice = Voice(0, np.zeros(0, np.int32))

    def _handle_start(self, started: Started) -> None:
        self._start_session()
        if self._dispatcher.array:  # Capture has not begun, so waiting loses no audio.
            for transport in self._transports:
                transport.wait_for_handshake()

    def get_handlers(self) -> Handlers:
        has_utterance_audio = any(kind != PacketKind.UTTERANCE_EVENTS for kind in self._utterance_writers)
        utterance_handlers: Handlers = {UtteranceStart: self._publish_start, UtteranceEnd: self._publish_end}
        return {
            **(utterance_handlers if self._utterance_writers else {}),
            **({UtteranceAudio: self._publish_utterance_audio} if has_utterance_audio else {}),
            Started: self._handle_start,
            Frame: self._publish_frame,
            Voice: self._publish_voice,
            Status: self._publish_status,
            **({RawAudio: self._publish_raw} if self._writers[PacketKind.RAW].subscribers else {}),
        }

    def poll_input(self) -> None:
        send_control = self._dispatcher.send_control
        for transport in self._transports:
            requests = transport.poll_requests()
            for client_id, request in requests:
                if isinstance(request, PoseReport):
                    send_control(ReportPose(request.sample / RATE_HZ, request.yaw_deg, request.pitch_deg))
                elif isinstance(request, AttentionRequest):
                    self._send_once(client_id, request.ignore_sequence, SetIgnoredSectors(request.sectors))
                    if request.service == self._writers[PacketKind.TRACKS].sender:  # Another's ids mean nothing here.
                        self._send_once(client_id, request.lock_sequence, SetLock(request.locked_id))
                else:
                    self._send_once(client_id, request.steering_sequence, SetSteering(request.azimuth_deg))
                    if request.is_speaking:
                        send_control(ReportSpeaking())
            if requests:
                self._update_subscribers()

    def _send_once(self, client_id: int, sequence: int, control: SetSteering | SetLock | SetIgnoredSectors) -> None:
        if sequence > self._sequences.get((client_id, type(control)), 0):
            self._sequences[client_id, type(control)] = sequence
            self._dispatcher.send_control(control)
        if len(self._sequences) > _MAX_REMEMBERED_SEQUENCES:
            del self._sequences[next(iter(self._sequences))]

    def _update_subscribers(self) -> None:
        subscribers = [subscriber for transport in self._transports for subscriber in transport.subscribers.values()]
        subscriptions = [(subscriber, subscriber.streams) for subscriber in subscribers]
        if subscriptions == self._subscriptions:
            return
        self._subscriptions = subscriptions
        for kind in _STREAM_OF_KIND:
            self._writers[kind].subscribers = [
                subscriber for subscriber in subscribers if _is_subscribed(subscriber, kind)
            ]
        self._utterance_writers = {
            kind: self._utterance_writers.get(kind) or UtteranceWriter(self._writers[kind])
            for kind in UTTERANCE_KINDS
            if self._writers[kind].subscribers
        }
        self.prefers_commands = any(Streams.PREFER_COMMANDS in subscriber.streams for subscriber in subscribers)
        self._dispatcher.refresh_handlers()

    def _publish_start(self, start: UtteranceStart) -> None:
        for writer in self._utterance_writers.values():
            writer.write_start(start)

    def _publish_utterance_audio(self, audio: UtteranceAudio) -> None:
        for writer in self._utterance_writers.values():
            writer.write_audio(audio)

    def _publish_end(self, end: UtteranceEnd) -> None:
        for writer in self._utterance_writers.values():
            writer.write_end(end)

    def _publish_frame(self, frame: Frame) -> None:
        if frame.started or frame.ended:
            self._open_ids = [track_id for track_id in (*self._open_ids, *frame.started) if track_id not in frame.ended]
        body = packets.encode_tracks(
            frame.sources, self._open_ids, frame.sounding, frame.own_voice, frame.echo_cancelled
        )
        self._writers[PacketKind.TRACKS].write_packet(round(frame.time_s * RATE_HZ), body)
        for writer in self._utterance_writers.values():
            writer.write_keepalives()

    def _publish_status(self, status: Status) -> None:
        self._update_subscribers()  # A lease expires without any packet.
        fields = status.fields
        if fields.get("state") == "stopped":
            self._flush_voice()
        while len(body := packets.encode_status(fields)) > packets.MAX_BODY_BYTES and fields.get("problems"):
            fields = fields | {"problems": fields["problems"][:-1]}
        self._writers[PacketKind.STATUS].write_packet(round(status.time_s * RATE_HZ), body)

    def _publish_raw(self, raw: RawAudio) -> None:
        start_sample, pcm_q23 = raw
        step = packets.get_max_raw_sample_count(pcm_q23.shape[1])
        for offset in range(0, len(pcm_q23), step):
            self._writers[PacketKind.RAW].write_packet(
                start_sample + offset, packets.encode_raw(pcm_q23[offset : offset + step])
            )

    def _publish_voice(self, voice: Voice) -> None:
        start_sample, voice_q23 = voice
        if self._writers[PacketKind.OPUS].subscribers:
            if not self._opus:
                from auricle.link.opus import OpusEncoder

                self._opus = OpusEncoder()
            for packet_sample, body in self._opus.encode_block(start_sample, voice_q23):
                self._writers[PacketKind.OPUS].write_packet(packet_sample, body)
        if not self._writers[PacketKind.VOICE].subscribers:
            return
        pending_sample, pending_q23 = self._pending_voice
        if len(voice_q23) == _VOICE_PACKET_SAMPLES and not len(pending_q23):
            self._writers[PacketKind.VOICE].write_packet(start_sample, packets.encode_voice(voice_q23))
            return
        if start_sample != pending_sample + len(pending_q23):
            self._flush_voice()
            pending_sample = start_sample
        self._pending_voice = Voice(pending_sample, np.concatenate([self._pending_voice.pcm_q23, voice_q23]))
        if len(self._pending_voice.pcm_q23) > _VOICE_PACKET_SAMPLES * 3 // 4:
            self._flush_voice()

    def _flush_voice(self) -> None:
        start_sample, voice_q23 = self._pending_voice
        for offset in range(0, len(voice_q23), _VOICE_PACKET_SAMPLES):
            body = packets.encode_voice(voice_q23[offset : offset + _VOICE_PACKET_SAMPLES])
            self._writers[PacketKind.VOICE].write_packet(start_sample + offset, body)
        self._pending_voice = Voice(0, voice_q23[:0])

    def get_status_fields(self) -> dict[str, Any]:
        return {
            "receivers": len(self._writers[PacketKind.STATUS].subscribers),
            "shed": {
                kind.name.lower(): writer.shed_count for kind, writer in self._writers.items() if writer.shed_count
            },
            "rejected": sum(transport.rejected_count for transport in self._transports),
        }

    def close(self) -> None:
        for transport in self._transports:
            transport.close()


def _is_subscribed(subscriber: Subscriber, kind: PacketKind) -> bool:
    stream = _STREAM_OF_KIND[kind]
    if stream in (Streams.VOICE, Streams.UTTERANCES) and kind not in (subscriber.voice_kind, subscriber.utterance_kind):
        return False
    return stream in subscriber.streams and not (
        stream == Streams.UTTERANCE_EVENTS and Streams.UTTERANCES in subscriber.streams
    )


def parse_udp_addresses(settings: ExternalOutputSettings) -> list[tuple[Address, bool]]:
    """Each address, with whether it is served (true) or sent to (false)."""
    addresses = [(parse_address(text), False) for text in settings.udp]
    if settings.serve:
        addresses.append((parse_address(settings.serve, "127.0.0.1"), True))
    if settings.no_encryption and addresses:
        check_plaintext_allowed([address for address, _ in addresses])
    return addresses


def open_sink(dispatcher: Dispatcher) -> Sink:
    settings = dispatcher.settings
    transports: list[ServerTransport] = []
    with contextlib.ExitStack() as failure_stack:
        for address, is_served in parse_udp_addresses(settings):
            transports.append(
                UdpServerTransport(address, load_key(settings.key, address, settings.no_encryption), is_served)
            )
            failure_stack.callback(transports[-1].close)
        if settings.serial:
            transports.append(SerialServerTransport(settings.serial, settings.baud))
        failure_stack.pop_all()
    return Publisher(dispatcher, transports)
