"""The functions of an ELF file that a process has mapped. The file is data, and may be hostile."""

from __future__ import annotations

import os
import struct
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

# pyelftools takes seconds over a C++ symbol table, so the tables are read as arrays.
SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")]
    + [(field, "<u8") for field in ("address", "size")]
)
RELOCATION = np.dtype([("address", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
LARGEST_TABLE_BYTES = 128 * 2**20
LARGEST_FUNCTION_BYTES = 2**20
LONGEST_NAME_BYTES = 512
MOST_HEADERS = 512
STT_OBJECT, STT_FUNC, PF_X = 1, 2, 1
MALFORMED = (ELFError, ValueError, LookupError, OverflowError, AssertionError, struct.error)


class Symbol(NamedTuple):
    address: int
    size: int


class Binary:
    """Anything malformed is one of MALFORMED. Addresses are the file's own, before loading."""

    def __init__(self, file: BinaryIO, loaded_at: int, wanted: tuple[bytes, ...]) -> None:
        """Only symbols whose names start with one of `wanted` are kept."""
        self.file = file
        try:
            elf = ELFFile(file)
            self.machine: str = elf["e_machine"]
            if elf.elfclass != 64 or max(elf.num_sections(), elf.num_segments()) > MOST_HEADERS:
                raise ValueError("it is not an ordinary 64-bit ELF file")
            self._segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            self._sections = [section.header for section in elf.iter_sections()]
        except Exception as error:  # pyelftools seeks to, and follows, whatever a header says
            raise ValueError(f"its headers cannot be read ({type(error).__name__})") from None
        self.load_bias: int = loaded_at - self._segments[0]["p_vaddr"]
        self.functions: dict[str, Symbol] = {}
        self.variables: dict[str, Symbol] = {}
        self._wanted = wanted
        for kind in ("SHT_DYNSYM", "SHT_SYMTAB"):
            if table := next((s for s in self._sections if s["sh_type"] == kind), None):
                self._add_symbols(table)

    def code(self, address: int, size: int) -> bytes:
        if size > LARGEST_FUNCTION_BYTES:
            raise ValueError("a function is impossibly large")
        return self._read(self.code_offset(address, size), size)

    def code_offset(self, address: int, size: int = 1) -> int:
        for segment in self._segments:
            within = address - segment["p_vaddr"]
            if segment["p_flags"] & PF_X and 0 <= within <= segment["p_filesz"] - size:
                return int(segment["p_offset"] + within)
        raise ValueError("a function lies outside the file's code")

    @cached_property
    def imports(self) -> dict[int, str]:
        """The name of the function whose address the loader puts in each slot."""
        names = {}
        tables = [section for section in self._sections if section["sh_type"] == "SHT_RELA"]
        for section in tables[:2]:  # the eager ones and the lazy ones
            table = self._sections[section["sh_link"]]
            if table["sh_type"] == "SHT_DYNSYM":
                symbols, strings = self._array(table, SYMBOL), self._strings(table)
                relocations = self._array(section, RELOCATION)
                named = relocations[relocations["symbol"] > 0]
                starts = symbols["name"][named["symbol"]].tolist()
                for slot, start in zip(named["address"].tolist(), starts, strict=True):
                    if strings.startswith(self._wanted, start):
                        names[slot] = _name(strings, start)
        return names

    def _add_symbols(self, table: Any) -> None:
        symbols, strings = self._array(table, SYMBOL), self._strings(table)
        defined = symbols[(symbols["section"] != 0) & (symbols["size"] > 0)]
        for kind, found in ((STT_FUNC, self.functions), (STT_OBJECT, self.variables)):
            for start, *_, address, size in defined[defined["info"] & 0xF == kind].tolist():
                if strings.startswith(self._wanted, start):
                    found.setdefault(_name(strings, start), Symbol(address, size))

    def _strings(self, table: Any) -> bytes:
        section = self._sections[table["sh_link"]]
        return self._read(section["sh_offset"], section["sh_size"])

    def _array(self, section: Any, row: np.dtype[Any]) -> NDArray[Any]:
        return np.frombuffer(self._read(section["sh_offset"], section["sh_size"]), row)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > os.fstat(self.file.fileno()).st_size:
            raise ValueError("a part of it lies beyond its end")
        data = os.pread(self.file.fileno(), min(size, LARGEST_TABLE_BYTES), offset)
        if len(data) != size:
            raise ValueError("a part of it is cut short or too large")
        return data


def _name(strings: bytes, start: int) -> str:
    return strings[start : start + LONGEST_NAME_BYTES].partition(b"\0")[0].decode("latin-1")
