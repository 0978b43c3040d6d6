"""The codec, encryption and reordering, without any transport."""

import contextlib
import itertools
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auricle import AuricleError, Frame, Track
from auricle.events import Voice
from auricle.link import encryption, packets
from auricle.link.addresses import parse_address
from auricle.link.packets import InvalidPacketError, PacketKind
from auricle.link.serial_line import Deframer, encode_frame
from auricle_host.receiver.assembler import Assembler, Gap, Started
from support.environment import ROOT

KEY = bytes(range(32))


def encode_tracks_packet(sequence, sender=7, ids=(1,), first_sequence=0):
    sources = [Track(n, (sequence - first_sequence) % 360, 0, 1, 1) for n in ids]
    return packets.encode_packet(
        PacketKind.TRACKS, sender, sequence, 512 * (sequence - first_sequence + 1), packets.encode_tracks(sources, ids)
    )


def assemble_events(arrivals, step_s=0.001):
    assembler = Assembler()
    events = [event for n, data in enumerate(arrivals) for event in assembler.add_packet(data, n * step_s)]
    return events + assembler.flush_events(), assembler.counts


def test_the_documented_example_packet_matches_the_encoder():
    blocks = re.findall(r"```hex\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    packet, framed = (bytes.fromhex("".join(line.split("#")[0] for line in block.splitlines())) for block in blocks)
    body = packets.encode_tracks([Track(3, 123.45, 10.0, 0.8, 1.0)], [2, 3])
    assert packets.encode_packet(PacketKind.TRACKS, 0x11223344, 61, 31744, body) == packet
    assert encode_frame(packet) == framed


@given(
    st.lists(
        st.tuples(
            st.integers(1, 2**32 - 1), st.floats(0, 359.999), st.floats(-90, 90), st.floats(0, 1), st.floats(0, 1)
        ),
        max_size=4,
        unique_by=lambda t: t[0],
    )
)
def test_tracks_round_trip_within_their_precision(rows):
    sources, open_ids, *_ = packets.parse_tracks(
        packets.encode_tracks([Track(*row) for row in rows], [row[0] for row in rows])
    )
    assert open_ids == {row[0] for row in rows}
    for decoded, row in zip(sources, rows, strict=True):
        assert min(abs(decoded.azimuth_deg - row[1]), 360 - row[1]) <= 0.0051
        assert decoded[2:] == pytest.approx(row[2:], abs=0.0051)


@given(st.lists(st.integers(-(2**23), 2**23 - 1), min_size=2, max_size=40), st.integers(0, 23))
def test_audio_round_trips(values, attenuation_bits):
    pcm_q23 = np.array(values[: len(values) // 2 * 2], np.int32) >> attenuation_bits
    assert np.array_equal(packets.parse_raw(packets.encode_raw(pcm_q23.reshape(-1, 2))).ravel(), pcm_q23)
    assert np.abs(packets.parse_voice(packets.encode_voice(pcm_q23)) - pcm_q23).max() <= np.abs(pcm_q23).max() / 2**14


@settings(max_examples=400)
@given(
    st.integers(0, 7),
    st.integers(0, 2**32 - 1),
    st.integers(0, 2**64 - 1),
    st.binary(max_size=60),
    st.binary(max_size=60),
)
def test_fuzzed_packets_never_crash_a_receiver(kind, sequence, sample, body, random_bytes):
    packet = packets.encode_packet(kind, 7, sequence, sample, body)
    events, _ = assemble_events(
        [
            encode_tracks_packet(0),
            *Deframer().extract_packets(random_bytes + encode_frame(packet)),
            random_bytes,
            packet[:-1],
        ]
    )
    assert all(
        0 <= source.azimuth_deg < 360 for event in events if isinstance(event, Frame) for source in event.sources
    )
    with contextlib.suppress(InvalidPacketError):
        assert 0 <= (getattr(packets.parse_command(packets.decode_packet(packet)), "azimuth_deg", 0) or 0) < 360


def test_one_corrupted_serial_byte_loses_at_most_one_packet():
    sent = [encode_tracks_packet(n) for n in range(3)]
    line = b"".join(map(encode_frame, sent))
    size = len(encode_frame(sent[0]))
    for index, value in itertools.product(range(size, 2 * size), (0, 1, 0x80, 0xFF)):
        deframer = Deframer()
        delivered = []
        for byte in line[:index] + bytes([value]) + line[index + 1 :]:
            for data in deframer.extract_packets(bytes([byte])):
                with contextlib.suppress(InvalidPacketError):
                    delivered.append(packets.decode_packet(data) and data)
        assert delivered in (sent, sent[::2])


def test_a_line_without_delimiters_takes_no_memory():
    deframer = Deframer()
    for _ in range(100):
        deframer.extract_packets(b"x" * 10000)
    assert len(deframer._partial_frame) < 2000
    assert deframer.extract_packets(encode_frame(b"packet"))[-1] == b"packet"


@given(st.randoms(), st.sampled_from([0, 2**32 - 20]))
def test_reordering_and_duplicates_are_corrected_across_sequence_wraparound(rng, first_sequence):
    reordered = sorted([*range(1, 40), *rng.sample(range(40), 8)], key=lambda n: n + rng.uniform(0, 6))
    events, counts = assemble_events(
        [encode_tracks_packet(first_sequence + n, first_sequence=first_sequence) for n in (0, *reordered)]
    )
    assert [event.sources[0].azimuth_deg for event in events[1:-1]] == list(range(40))
    assert (counts["received"], counts["late"], counts["lost"]) == (40, 8, 0)


def test_a_gap_is_marked_and_hides_no_start_or_end():
    events, counts = assemble_events([encode_tracks_packet(0, ids=(1,)), encode_tracks_packet(3, ids=(2,))], step_s=1)
    assert events[2] == Gap("tracks", 512, 1024)
    assert [(event.started, event.ended) for event in events if isinstance(event, Frame)] == [
        ((1,), ()),
        ((2,), (1,)),
        ((), (2,)),
    ]
    assert counts["lost"] == 2


def test_a_late_packet_from_before_a_restart_is_ignored():
    events, counts = assemble_events(
        [
            encode_tracks_packet(500),
            encode_tracks_packet(0, sender=8),
            encode_tracks_packet(501),
            encode_tracks_packet(1, sender=8),
        ]
    )
    assert [type(event) for event in events] == [Started, Frame, Frame, Started, Frame, Frame, Frame]
    assert counts["late"] == 1


def test_the_sample_clock_is_exact_after_ten_years():
    sample = 10 * 365 * 86400 * 16000
    events, _ = assemble_events(
        [
            packets.encode_packet(PacketKind.VOICE, 7, n, sample + 3 * n, packets.encode_voice(np.ones(3, np.int32)))
            for n in (0, 2)
        ]
    )
    assert [(type(e), e.start_sample - sample) for e in events[1:]] == [(Voice, 0), (Gap, 3), (Voice, 6)]


def test_encryption_rejects_replay_reflection_and_tampering():
    nonces = encryption.generate_nonce(), encryption.generate_nonce()
    sender, receiver = (encryption.Session(KEY, *nonces, is_sender) for is_sender in (True, False))
    ciphertexts = [sender.encrypt_packet(b"secret %d" % n) for n in range(2000)]
    assert b"secret" not in b"".join(ciphertexts)
    order = random.Random(0).sample(range(1500, 2000), 500)
    assert [receiver.decrypt_packet(ciphertexts[n]) for n in order] == [b"secret %d" % n for n in order]
    assert {receiver.decrypt_packet(data) for data in ciphertexts[:900] + ciphertexts[1500:]} == {None}
    other_sessions = (
        sender,
        encryption.Session(KEY, encryption.generate_nonce(), nonces[1], False),
        encryption.Session(bytes(32), *nonces, False),
    )
    flipped = (
        ciphertexts[1400][:n] + bytes([ciphertexts[1400][n] ^ 1]) + ciphertexts[1400][n + 1 :]
        for n in range(len(ciphertexts[1400]))
    )
    truncated = (ciphertexts[1400][:n] for n in range(len(ciphertexts[1400])))
    for session, data in [
        *((other, ciphertexts[0]) for other in other_sessions),
        *((receiver, data) for data in (*flipped, *truncated)),
    ]:
        with pytest.raises(InvalidPacketError):
            session.decrypt_packet(data)
    assert len(sender.encrypt_packet(bytes(packets.MAX_PACKET_BYTES))) <= 1280 - 48


@pytest.mark.parametrize(
    ("text", "host", "port", "loopback"),
    [
        ("LocalHost:9", "127.0.0.1", 9, True),
        ("[::1]:9", "::1", 9, True),
        ("pi.local", "pi.local", 7710, False),
        ("0.0.0.0:9", "0.0.0.0", 9, False),
        ("127.0.0.1.example:9", "127.0.0.1.example", 9, False),
    ],
)
def test_valid_addresses_are_parsed(text, host, port, loopback):
    assert (*parse_address(text), parse_address(text).is_loopback) == (host, port, loopback)


@pytest.mark.parametrize("text", ["", ":9", "7710", "pi:0", "pi:99999", "pi:x", "::1", "udp://pi:9", "a..b:9"])
def test_invalid_addresses_are_rejected(text):
    with pytest.raises(AuricleError, match="HOST:PORT"):
        parse_address(text)
