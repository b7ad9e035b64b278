"""What a cubin says of one of its kernels."""

import math
import struct
from collections.abc import Iterator

from cubejit.elf import Elf
from cubejit.program import Binary, Resources
from cubejit.target import MAX_UNITS, PLANE_DIM

_OF_KERNEL = ".nv.info."  # starts the name of a section about one kernel
_MACHINE, _CUDA = slice(18, 20), (190).to_bytes(2, "little")  # in the file's header
_WITH_LENGTH = 4  # a record of any other format has two bytes of value
_LAUNCH_BOUNDS, _FRAME_BYTES, _REGISTERS = 0x05, 0x11, 0x2F
# A multiprocessor's registers are in four equal parts, and a warp takes its share of one in steps of 256.
_PARTS, _REGISTERS_A_PART, _REGISTER_STEP = 4, 16384, 256


class Cubin:
    def __init__(self, image: bytes, symbol: str | None = None) -> None:
        """Without `symbol`, the first kernel."""
        self._elf = Elf(image)
        kernels = (name.removeprefix(_OF_KERNEL) for name in self._elf.sections if name.startswith(_OF_KERNEL))
        self._symbol = symbol or next(kernels)

    @property
    def resources(self) -> Resources:
        """Without the compiler's log, the whole stack counts as spills, and static shared memory is not known."""
        return Resources(self.registers, self.stack_bytes, self.stack_bytes, 0)

    @property
    def registers(self) -> int:
        return self._figure(_REGISTERS)

    @property
    def stack_bytes(self) -> int:
        return self._figure(_FRAME_BYTES)

    @property
    def max_threads(self) -> int:
        """The largest block that its registers and its `__launch_bounds__` allow."""
        registers_a_warp = math.ceil(max(self.registers, 1) * PLANE_DIM / _REGISTER_STEP) * _REGISTER_STEP
        by_registers = _REGISTERS_A_PART // registers_a_warp * _PARTS * PLANE_DIM
        bounds = self._records(_OF_KERNEL + self._symbol, _LAUNCH_BOUNDS)
        return min(MAX_UNITS, by_registers, *(math.prod(struct.unpack("<3I", bound)) for bound in bounds))

    def size_of(self, variable: str) -> int | None:
        symbol = self._elf.symbols.get(variable)
        return symbol and symbol.size

    def _figure(self, attribute: int) -> int:
        by_symbol = dict(struct.unpack("<2I", record) for record in self._records(".nv.info", attribute))
        return by_symbol.get(self._elf.symbols[self._symbol].number, 0)

    def _records(self, section: str, wanted: int) -> Iterator[bytes]:
        rest = self._elf.sections.get(section, b"")
        while rest:
            format, attribute, length = struct.unpack_from("<BBH", rest)
            end = 4 + length if format == _WITH_LENGTH else 4
            if attribute == wanted:
                yield rest[4:end]
            rest = rest[end:]


def resources_of(binary: Binary) -> Resources | None:
    """Also of a cubin that has no log, such as another compiler's. None for any other file."""
    if not binary.image.startswith(b"\x7fELF") or binary.image[_MACHINE] != _CUDA:
        return None
    return binary.resources or Cubin(binary.image).resources
