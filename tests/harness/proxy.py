"""A proxy on loopback between one member and its chief. It can reset connections, record them, spoil
gradients as a sick worker would, and alter messages as a bad network would."""

import contextlib
import re
import socket
import struct
import threading

from harness.formats import xxh3
from harness.processes import ROOT

# ZeroMQ's framing: a greeting, then frames that each begin with flags and a length.
GREETING_PIECES = (10, 1, 53)
MORE, LONG, COMMAND = 1, 2, 4


def protocol_version():
    return int(re.search(r"PROTOCOL_VERSION = (\d+)", (ROOT / "common/net/wire.h").read_text())[1])


def with_checksum(envelope, count=0, payload=None):
    """The first frame of message number `count` on TCP without a key; see common/net/framing.h."""
    seed = count + (0 if payload is None else xxh3(payload))
    return envelope + b"\x91\x05" + struct.pack("<Q", xxh3(envelope, seed))


def encode(frames):
    """One message, as ZeroMQ sends it."""
    flags = [LONG | MORE] * (len(frames) - 1) + [LONG]
    return b"".join(
        struct.pack(">BQ", flag, len(frame)) + frame for flag, frame in zip(flags, frames, strict=True)
    )


class Stream:
    """One direction of one connection. `count` is the number of the message at hand."""

    def __init__(self, source, sink, to_target):
        self.source, self.sink, self.to_target = source, sink, to_target
        self.count = 0
        self.commands = []
        self.sending = threading.Lock()
        self.opposite = None

    def send(self, data):
        with self.sending:
            self.sink.sendall(data)

    def read(self, count):
        data = self.source.recv(count, socket.MSG_WAITALL) if count else b""
        if len(data) < count:
            raise EOFError
        return data

    def read_message(self):
        """Its frames. ZeroMQ's own commands are passed on."""
        frames = []
        while True:
            flags = self.read(1)
            length = self.read(8 if flags[0] & LONG else 1)
            body = self.read(int.from_bytes(length, "big"))
            if flags[0] & COMMAND:
                self.commands.append(flags + length + body)
                self.send(self.commands[-1])
                continue
            frames.append(body)
            if not flags[0] & MORE:
                return frames


class Proxy:
    """While `spoils` is set, each tensor that goes to `target` begins with NaN; that needs unencrypted TCP.

    If `edit` is set, edit(stream, frames) returns the messages to send in place of each one.
    If `frames` is a list, it receives every frame of both directions.
    """

    def __init__(self, target):
        host, port = target.split(":")
        self.target = host, int(port)
        self.spoils = False
        self.edit = self.frames = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.first_stream = None
        self._connections = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._connections.append(self._listener)
        self.reset()

    def reset(self):
        connections, self._connections = self._connections, []
        self._shut(*connections)

    @staticmethod
    def _shut(*connections):
        for connection in connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self.target) as far:
            for connection in (near, far):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connections.append(connection)
            there, back = Stream(near, far, to_target=True), Stream(far, near, to_target=False)
            self.first_stream = self.first_stream or there
            there.opposite, back.opposite = back, there
            threading.Thread(target=self._copy, args=[back], daemon=True).start()
            self._copy(there)

    def _copy(self, stream):
        with contextlib.suppress(OSError, EOFError):
            for count in GREETING_PIECES:
                stream.send(stream.read(count))
            while True:
                self._pass_on(stream, stream.read_message())
                stream.count += 1
        self._shut(stream.source, stream.sink)

    def _pass_on(self, stream, frames):
        if self.frames is not None:
            self.frames.extend(frames)
        if self.spoils and stream.to_target and len(frames) == 2:
            payload = struct.pack("<f", float("nan")) + frames[1][4:]
            frames = [with_checksum(frames[0][: -len(with_checksum(b""))], stream.count, payload), payload]
        edit = self.edit
        for message in edit(stream, frames) if edit else [frames]:
            stream.send(encode(message))
