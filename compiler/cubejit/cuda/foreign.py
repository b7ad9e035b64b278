"""Packs the arguments of a user's CUDA kernel, checked against the signature in its cubin."""

import operator
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubejit.elf import Elf
from cubejit.signatures import number_converter, pointer_converter, refusal

_SIGNATURE = "cubejit_signature"


class Signature:
    """`gpu` is where the arrays must be: None when host arrays stand for a GPU's."""

    def __init__(self, name: str, cubin: bytes, gpu: int | None) -> None:
        self._name = name
        words = array("i", Elf(cubin).value_of(_SIGNATURE))[:-1]
        count = len(words) // 3
        letters, pointees, sizes = words[:count], words[count : 2 * count], words[2 * count :]
        self._packers = [
            _packer(f"argument {position} of {name}", chr(letter), chr(pointee), size, gpu)
            for position, (letter, pointee, size) in enumerate(zip(letters, pointees, sizes, strict=True), 1)
        ]

    def pack(self, arguments: Sequence) -> list[array]:
        """Each parameter's bytes."""
        if len(arguments) != len(self._packers):
            raise TypeError(f"{self._name} takes {len(self._packers)} arguments, not {len(arguments)}")
        return [array("B", packed) for packed in map(operator.call, self._packers, arguments)]


def _packer(name: str, letter: str, pointee: str, size: int, gpu: int | None) -> Callable[[Any], bytes]:
    if letter in "PC":
        return _pointer_packer(pointer_converter(name, letter, pointee, gpu))
    if letter == "!":
        return _struct_packer(name, size)
    return _number_packer(name, letter)


def _pointer_packer(address: Callable[[Any], int]) -> Callable[[Any], bytes]:
    def pack(value: Any) -> bytes:
        if type(value) is np.uint64:  # an address that the caller took itself
            return value.tobytes()
        return address(value).to_bytes(8, "little")

    return pack


def _struct_packer(name: str, size: int) -> Callable[[Any], bytes]:
    """Also for `__half` and `float2`."""

    def pack(value: Any) -> bytes:
        if not isinstance(value, np.generic) or value.itemsize != size:
            raise refusal(name, f"a NumPy scalar of {size} bytes", value)
        return value.tobytes()

    return pack


def _number_packer(name: str, letter: str) -> Callable[[Any], bytes]:
    dtype, number, layout = np.dtype(letter), number_converter(name, letter), struct.Struct(letter)
    kinds = "f" if dtype.kind == "f" else "iub"  # the sign does not count

    def pack(value: Any) -> bytes:
        if not isinstance(value, np.generic):
            return layout.pack(number(value))
        if value.itemsize != dtype.itemsize or value.dtype.kind not in kinds:
            raise refusal(name, f"a Python number or np.{dtype}", value)
        return value.tobytes()

    return pack
