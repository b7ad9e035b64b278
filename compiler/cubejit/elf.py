"""Reads the sections and symbols of a 64-bit ELF file: an object file, or a cubin."""

import struct
from typing import NamedTuple

_SECTION, _SYMBOL = struct.Struct("<I20xQQ24x"), struct.Struct("<I2xHQQ")


class Symbol(NamedTuple):
    number: int
    section: int  # 0 if another file must define it
    offset: int
    size: int


class Elf:
    def __init__(self, image: bytes) -> None:
        start, count, names_index = struct.unpack_from("<40xQ12xHH", image)
        headers = list(_SECTION.iter_unpack(image[start : start + count * _SECTION.size]))
        self._contents = [image[offset : offset + size] for _, offset, size in headers]
        names = [_name_at(self._contents[names_index], name) for name, _, _ in headers]
        self.sections = dict(zip(names, self._contents, strict=True))
        self.symbols = {
            _name_at(self.sections[".strtab"], name): Symbol(number, *fields)
            for number, (name, *fields) in enumerate(_SYMBOL.iter_unpack(self.sections.get(".symtab", b"")))
            if name
        }

    def value_of(self, name: str) -> bytes:
        """The initial value of a variable."""
        _, section, offset, size = self.symbols[name]
        return self._contents[section][offset : offset + size]

    def undefined(self) -> set[str]:
        return {name for name, symbol in self.symbols.items() if not symbol.section}


def _name_at(names: bytes, start: int) -> str:
    return names[start : names.index(0, start)].decode(errors="replace")
