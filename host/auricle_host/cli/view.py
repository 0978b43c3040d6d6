"""Watch a running service, or play a recording, in the browser: steer, lock on, ignore, listen and record.

The page needs the token in the printed address. Paste that into the browser: other users can read a command line.
It is served on loopback unless --bind says otherwise; then it uses TLS.

examples:
  auricle view --subscribe pi.local
  auricle view /media/usb/recording-0003
  auricle view --array respeaker-4mic meeting.wav --reference played.wav
  auricle view --serial /dev/ttyUSB0 --bind 0.0.0.0:8710      (for a phone)
"""

import argparse
import contextlib
import errno
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from auricle.cli import options
from auricle.config import OutputSettings
from auricle.errors import AuricleError
from auricle_host.cli import listen

if TYPE_CHECKING:
    from auricle.sinks.dispatcher import Dispatcher
    from auricle_host.view.relay import Relay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", type=Path, metavar="PATH", help="a recording, or an audio file with --array")
    options.add_array_option(parser, required=False)
    parser.add_argument(
        "--reference", type=Path, metavar="FILE", help="what the loudspeaker played during an audio file"
    )
    options.add_options(parser, "model")
    listen.add_link_options(parser, required=False)
    parser.add_argument("--bind", default="127.0.0.1:8710", metavar="ADDRESS:PORT", help="default: 127.0.0.1:8710")
    parser.add_argument("--secure", action="store_true", help="use TLS on loopback too")
    parser.add_argument(
        "--certificate", type=Path, metavar="PEM", help="a certificate with its key (default: a self-signed one)"
    )
    parser.add_argument(
        "--record",
        type=Path,
        default=Path("auricle-recordings"),
        metavar="DIR",
        help="for the Record button (default: auricle-recordings)",
    )
    options.add_options(parser, "head", "head_config")
    parser.add_argument("--raw", action="store_true", help="have that button record every channel too")


def run(args: argparse.Namespace) -> None:
    import asyncio

    from auricle.sinks.dispatcher import Dispatcher
    from auricle.util.output_queue import queue_standard_error

    if bool(args.path) == listen.has_link(args):
        raise AuricleError("give one of a recording, --udp, --subscribe and --serial")
    if args.reference and (not args.path or args.path.is_dir()):
        raise AuricleError("--reference needs an audio file as PATH; a service or a recording has its own reference")
    if args.model and not args.path:
        raise AuricleError("--model needs a recording or an audio file as PATH; give a service's model to `run`")
    dispatcher = Dispatcher(
        OutputSettings(head=args.head, head_config=args.head_config),
        recording_metadata=listen.get_recording_metadata(args.raw),
    )
    with queue_standard_error() as log_output:
        with contextlib.ExitStack() as stack, dispatcher:
            relay = _create_relay(args, dispatcher, stack)
            asyncio.run(_serve_page(args, relay))
        log_output.request_stop()


def _create_relay(args: argparse.Namespace, dispatcher: "Dispatcher", stack: contextlib.ExitStack) -> "Relay":
    from auricle_host.view.feed import LinkFeed
    from auricle_host.view.relay import Relay

    if not args.path:
        option = next(name for name in ("udp", "subscribe", "serial") if getattr(args, name))
        client = stack.enter_context(listen.connect_client(args, ["tracks"]))
        feed = LinkFeed(client, dispatcher, f"--{option} {getattr(args, option)}")
        dispatcher.open_sinks()
        return Relay(feed, None, dispatcher, args.record)

    from auricle.arrays.loader import load_array
    from auricle_host.view.media import Media
    from auricle_host.view.paced_head import PacedHeadSink
    from auricle_host.view.player import Player

    media = Media(args.path, load_array(args.array) if args.array else None, args.reference, args.model)
    player = Player(media, dispatcher)
    relay = Relay(player, player, dispatcher, args.record)
    if args.head:
        dispatcher.add_sink(PacedHeadSink(dispatcher))
    return relay


async def _serve_page(args: argparse.Namespace, relay: "Relay") -> None:
    import asyncio
    import socket

    from aiohttp import web

    from auricle.link.addresses import parse_address
    from auricle.util.signals import handle_stop_signals
    from auricle_host.view.server import create_app, create_tls_context

    address = parse_address(args.bind, "127.0.0.1")
    token = secrets.token_urlsafe(24)
    uses_tls = args.secure or args.certificate or not address.is_loopback
    tls, fingerprint = create_tls_context(args.certificate) if uses_tls else (None, "")
    runner = web.AppRunner(create_app(relay, token), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls).start()
        except OSError as error:
            cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise AuricleError(f"cannot serve on {address}: {cause}; choose another with --bind") from None
        display_address = address._replace(host=socket.gethostname()) if address.host in ("0.0.0.0", "::") else address
        print(f"{'https' if tls else 'http'}://{display_address}/?token={token}", flush=True)
        if fingerprint:
            print(
                f"The browser will warn of a self-signed certificate. Its SHA-256 fingerprint is {fingerprint}",
                flush=True,
            )
        relay_task = asyncio.create_task(relay.run())
        loop = asyncio.get_running_loop()
        with handle_stop_signals(lambda: loop.call_soon_threadsafe(relay_task.cancel)):
            await asyncio.wait([relay_task])
        if not relay_task.cancelled():
            relay_task.result()
    finally:
        await runner.cleanup()
