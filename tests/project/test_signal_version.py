"""A change to the frames must increment SIGNAL_VERSION, or older recordings would fail to replay."""

import hashlib

import auricle
from auricle.constants import DEMO_CLIP, SIGNAL_VERSION
from auricle.formats.lines import JsonLines
from support.live import HEX_ARRAY

# By SIGNAL_VERSION. Add an entry for a new version; never edit one that was released.
FRAME_DIGESTS = {1: "a512cec9df5a7c73", 2: "63c18d57281e711f"}


def test_demo_frames_match_the_digest_of_the_signal_version():
    log = "".join(map(JsonLines(None).format_frame, auricle.track(DEMO_CLIP, HEX_ARRAY)))
    digest = hashlib.sha256(log.encode()).hexdigest()[:16]
    assert digest == FRAME_DIGESTS.get(SIGNAL_VERSION), (
        f"the demo clip's frames have changed. If that is intended, increment SIGNAL_VERSION in constants.py, "
        f'and add "{digest}" to FRAME_DIGESTS under the new number'
    )
