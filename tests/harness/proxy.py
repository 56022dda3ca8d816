"""A proxy on loopback between one member and its chief, which can reset connections or spoil gradients."""

import contextlib
import socket
import struct
import threading

# ZeroMQ's framing: a greeting, then frames that each begin with flags and a length.
GREETING_PIECES = (10, 1, 53)
MORE, LONG = 1, 2


class Proxy:
    """While `spoils` is set, each tensor that goes to `target` begins with NaN.

    The traffic must be unencrypted TCP.
    """

    def __init__(self, target):
        host, port = target.split(":")
        self.target = host, int(port)
        self.spoils = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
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
            threading.Thread(target=self._copy, args=[far, near], daemon=True).start()
            with contextlib.suppress(OSError, EOFError):
                self._copy_frames(near, far)
            self._shut(near, far)

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        self._shut(source, sink)

    def _copy_frames(self, source, sink):
        def read(count):
            data = source.recv(count, socket.MSG_WAITALL) if count else b""
            if len(data) < count:
                raise EOFError
            return data

        for count in GREETING_PIECES:
            sink.sendall(read(count))
        is_payload = False
        while True:
            flags = read(1)
            length = read(8 if flags[0] & LONG else 1)
            body = read(int.from_bytes(length, "big"))
            if is_payload and self.spoils:
                body = struct.pack("<f", float("nan")) + body[4:]
            sink.sendall(flags + length + body)
            is_payload = bool(flags[0] & MORE)
