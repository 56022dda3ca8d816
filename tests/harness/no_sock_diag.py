"""Runs a command as in a sandbox whose kernel lacks sock_diag(7): no_sock_diag.py COMMAND..."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
NETLINK_SOCK_DIAG = 4
SYS_SOCKET = 41 if platform.machine() == "x86_64" else 198

instructions = [
    (LOAD, 0, 0, 0),  # The call's number.
    (JUMP_IF_EQUAL, 0, 5, SYS_SOCKET),
    (LOAD, 0, 0, 16),  # Its first argument.
    (JUMP_IF_EQUAL, 0, 3, socket.AF_NETLINK),
    (LOAD, 0, 0, 32),  # Its third.
    (JUMP_IF_EQUAL, 0, 1, NETLINK_SOCK_DIAG),
    (RETURN, 0, 0, FAIL | errno.EPROTONOSUPPORT),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
program = struct.pack("HP", len(instructions), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
