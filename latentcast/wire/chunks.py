"""Tensors as runs of messages, with one copy on the way out and one on the way in.

Protobuf would copy each chunk several times. But `data` is field 1 of every streamed message, and
a message is just its fields end to end, so that one field is written and read here.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.v1 import latent_pb2

CHUNK_BYTES = 1 << 20

_DATA_TAG = b"\x0a"
_ITEM_BYTES = {"float32": 4, "bfloat16": 2}
# As torch allocates. Matrix kernels may round differently at another alignment.
_ALIGNMENT = 64

M = TypeVar("M", bound=Message)
Bytes = NDArray[np.uint8]


class Form(NamedTuple):
    """All that it takes to read a tensor's bytes."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _ITEM_BYTES[self.dtype]

    @property
    def messages(self) -> int:
        """How many `send` makes of it."""
        return -(-self.size // CHUNK_BYTES)

    def announce(self, name: str) -> latent_pb2.Tensor:
        return latent_pb2.Tensor(name=name, dtype=self.dtype, shape=self.shape)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


class Piece(NamedTuple):
    """A streamed message, with its `data` taken out."""

    message: Any
    data: memoryview


def parse(kind: type[M], raw: bytes | memoryview) -> M:
    try:
        return kind.FromString(bytes(raw))
    except DecodeError:
        raise InputError(f"A message is not a valid {kind.DESCRIPTOR.full_name}.") from None


def pack(data: memoryview, head: bytes = b"") -> bytes:
    """A message of `data` and the other fields, already serialised, in `head`."""
    length, prefix = len(data), bytearray(_DATA_TAG)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return b"".join((prefix, data, head))


def unpack(kind: type[Message], raw: bytes) -> Piece:
    view = memoryview(raw)
    start, end = _data_span(raw)
    message: Any = parse(kind, view[end:])
    if message.data:
        # Protobuf lets a writer put its fields in any order.
        view, start, end = memoryview(message.data), 0, len(message.data)
        message.ClearField("data")
    return Piece(message, view[start:end])


def _data_span(raw: bytes) -> tuple[int, int]:
    length = 0
    for index, byte in enumerate(raw[1:6] if raw.startswith(_DATA_TAG) else b""):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (index + 2, index + 2 + length) if index + 2 + length <= len(raw) else (0, 0)
    return 0, 0


def send(message: Message, arrays: Iterable[NDArray[Any]]) -> Iterator[bytes]:
    """`message`, which announces the arrays, and their bytes."""
    head = message.SerializeToString()
    for array in arrays:
        view = np.ascontiguousarray(array).data.cast("B")
        for start in range(0, len(view), CHUNK_BYTES):
            yield pack(view[start : start + CHUNK_BYTES], head)
            head = b""


def add_checksums(tensors: Iterable[latent_pb2.Tensor], arrays: Iterable[NDArray[Any]]) -> None:
    """Chunks carry no position, so only this shows the gateway that they came in order."""
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.crc32 = zlib.crc32(np.ascontiguousarray(array).data)


def agreed(
    announced: Sequence[latent_pb2.Tensor], expected: Mapping[str, Form], what: str
) -> dict[str, Form]:
    """The forms in the order that their bytes will come, if they are just the expected ones."""
    forms = {tensor.name: Form(tensor.dtype, tuple(tensor.shape)) for tensor in announced}
    if forms != expected or len(forms) != len(announced):
        wanted = ", ".join(f"{name} {form}" for name, form in expected.items())
        given = ", ".join(f"{t.name} {Form(t.dtype, tuple(t.shape))}" for t in announced[:9])
        raise InputError(f"{what} must hold {wanted}, not {given or 'nothing'}.")
    return forms


class Countdown:
    """Holds a run of messages to the number of bytes that its first one announced."""

    def __init__(self, forms: Mapping[str, Form], first: Piece) -> None:
        self.left = self._size = sum(form.size for form in forms.values())
        self._count(first.data)

    def take(self, piece: Piece | None) -> memoryview:
        """The data of the next message; None is the end of the stream."""
        if piece is None or not piece.data or piece.message.ListFields():
            raise InputError(
                f"The data stopped after {self._size - self.left} of {self._size} bytes."
            )
        return self._count(piece.data)

    def _count(self, data: memoryview) -> memoryview:
        if len(data) > self.left:
            raise InputError(f"More data came than the {self._size} bytes announced.")
        self.left -= len(data)
        return data


def receive(forms: Mapping[str, Form], first: Piece, rest: Iterator[Piece]) -> dict[str, Bytes]:
    """The bytes of each tensor. `forms` must be trusted, since this allocates by them."""
    countdown, data = Countdown(forms, first), first.data
    tensors = {}
    for name, form in forms.items():
        tensors[name] = _allocate(form.size)
        room = tensors[name].data
        while room:
            data = data or countdown.take(next(rest, None))
            count = min(len(room), len(data))
            room[:count] = data[:count]
            room, data = room[count:], data[count:]
    return tensors


def _allocate(size: int) -> Bytes:
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % _ALIGNMENT :][:size]
