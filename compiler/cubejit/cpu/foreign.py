"""Calls a user's C or C++ function, with its arguments checked against its real signature."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubejit.cpu.loader import load
from cubejit.program import Program
from cubejit.signatures import LETTERS, number_converter, pointer_converter

_CTYPES: dict[str, Any] = {
    "v": None,
    "P": ctypes.c_void_p,
    "C": ctypes.c_void_p,
    **{letter: np.ctypeslib.as_ctypes_type(np.dtype(letter)) for letter in LETTERS.values() if letter != "v"},
}


class Function:
    def __init__(self, program: Program) -> None:
        self._name = program.entry
        export, address = load(program).cubejit_export, ctypes.c_void_p()
        export.restype = ctypes.c_char_p
        signature = export(ctypes.byref(address)).decode()
        count = len(signature) // 2
        letters, pointees = signature[: count + 1], signature[count + 1 :]
        if "!" in letters:
            raise TypeError(f"{self._name} may take and return only pointers, integers, float and double")
        self._call = ctypes.CFUNCTYPE(*map(_CTYPES.__getitem__, letters))(address.value or 0)
        self._converters: list[Callable] = []
        for position, (letter, pointee) in enumerate(zip(letters[1:], pointees, strict=True), 1):
            name = f"argument {position} of {self._name}"
            if letter in "PC":
                self._converters.append(pointer_converter(name, letter, pointee, None))
            else:
                self._converters.append(number_converter(name, letter))

    def __call__(self, arguments: Sequence) -> Any:
        if len(arguments) != len(self._converters):
            raise TypeError(f"{self._name} takes {len(self._converters)} arguments, not {len(arguments)}")
        return self._call(*map(operator.call, self._converters, arguments))
