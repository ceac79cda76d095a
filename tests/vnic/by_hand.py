"""Driving a queue as UCX does: WQEs stored into its buffer, and doorbells rung with plain stores."""

import ctypes
import struct
from ctypes import c_uint32, c_uint64, c_void_p

from rdmalab.verbs import native

NOP, SEND_INVAL, WRITE, SEND, READ, FETCH_ADD, UMR = 0x00, 0x01, 0x08, 0x0A, 0x10, 0x12, 0x25
SIGNALLED = 0x08
INLINE = 1 << 31
BLOCK = 64


class _Qp(ctypes.Structure):
    _fields_ = (
        ("record", c_void_p),
        ("sq", c_void_p),
        ("blocks", c_uint32),
        ("stride", c_uint32),
        ("rq", c_uint64 * 2),
        ("register", c_void_p),
        ("rest", c_uint64 * 16),
    )


class _Cq(ctypes.Structure):
    _fields_ = (
        ("entries", c_void_p),
        ("record", c_void_p),
        ("geometry", c_uint64),
        ("uar", c_void_p),
        ("number", c_uint32),
        ("rest", c_uint64 * 16),
    )


def _expose(raw, view, position):
    """`mlx5dv_init_obj`, whose argument is a pair of pointers for each kind of object."""
    pairs = (c_void_p * 16)()
    pairs[2 * position : 2 * position + 2] = native.pointer(raw), ctypes.addressof(view)
    assert ctypes.CDLL("libmlx5.so.1").mlx5dv_init_obj(pairs, c_uint64(1 << position)) == 0
    return view


def _store(kind, address, data):
    kind.from_address(address).value = kind.from_buffer_copy(data).value


def data(span):
    return struct.pack(">IIQ", span.length, span.lkey, span.address)


def target(span):
    return struct.pack(">QI4x", span.address, span.rkey)


def wqe(opcode, *segments, size=None, flags=SIGNALLED, immediate=0):
    """`size` counts 16-byte segments. The QP's number and the index are filled in on posting."""
    body = b"".join(segments)
    size = 1 + len(body) // 16 if size is None else size
    return struct.pack(">II3xBI", opcode, size, flags, immediate) + body


class SendQueue:
    def __init__(self, end, qp):
        self.view = _expose(end.raw(qp), _Qp(), 0)
        self.number = qp.address.qp_num
        self.posted = 0

    def store(self, request, at):
        """Returns the blocks that it takes."""
        request = bytearray(request)
        request[1:3], request[4:7] = (at & 0xFFFF).to_bytes(2), self.number.to_bytes(3)
        self.control = bytes(request[:8])
        blocks = [request[start : start + BLOCK] for start in range(0, len(request), BLOCK)]
        for index, block in enumerate(blocks, at):
            ctypes.memmove(self.view.sq + index % self.view.blocks * BLOCK, bytes(block), len(block))
        return len(blocks)

    def post(self, request, *, blocks=None):
        stored = self.store(request, self.posted)
        self.posted += stored if blocks is None else blocks
        _store(c_uint32, self.view.record + 4, struct.pack(">I", self.posted & 0xFFFF))
        _store(c_uint64, self.view.register, self.control)


def arm(end, cq, *, sequence, consumed):
    view = _expose(end.raw(cq), _Cq(), 1)
    word = sequence << 28 | consumed
    _store(c_uint32, view.record + 4, struct.pack(">I", word))
    _store(c_uint64, view.uar + 0x20, struct.pack(">II", word, view.number))
