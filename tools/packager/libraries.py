"""Copies programs and the libraries that they need, so that they run without the toolchain.

auditwheel would leave the C++ library to the system, whose own is too old for conda-forge's oneDNN.
"""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

# A process has one C library and one unwinder, and an MPI must be that of its launcher.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|mpi))\.so\b.*")


def _private_name(name: str) -> str:
    """The loader would take any library of the same name that a Python process has already."""
    return name.replace(".so", "-meshwright.so", 1)


def _patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output(["patchelf", *arguments], text=True)


def weaken_unique_symbols(path: Path) -> None:
    """The loader shares a GNU unique symbol even among libraries that were loaded privately.

    Our C++ library would then share some of its state with the system's, and keep the rest apart.
    """
    dynamic_symbols, unique, weak, symbol_bytes, info_offset = 11, 10, 2, 24, 4
    image = bytearray(path.read_bytes())
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", image, 0x28)
    for entry in range(table, table + entries * entry_bytes, entry_bytes):
        kind, start, size = struct.unpack_from("<4xI16xQQ", image, entry)
        if kind != dynamic_symbols:
            continue
        for info in range(start + info_offset, start + size, symbol_bytes):
            if image[info] >> 4 == unique:
                image[info] = weak << 4 | image[info] & 0xF
    path.write_bytes(image)


class Bundle:
    """A folder of libraries, which grows by what each added file needs from the toolchain's."""

    def __init__(self, folder: Path, toolchain: Path) -> None:
        self._folder, self._toolchain = folder, toolchain
        self._names: set[str] = set()
        self._copies: list[Path] = []
        self.borrowed: list[Path] = []

    def add(self, source: Path, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        copy.chmod(0o755)
        subprocess.run([self._toolchain / "bin" / "llvm-strip", copy], check=True)
        weaken_unique_symbols(copy)
        self._names.add(copy.name)
        self._copies.append(copy)
        # All at once, since each edit makes the file longer.
        renaming = []
        for name in _patchelf("--print-needed", copy).split():
            if not SYSTEM_LIBRARY.fullmatch(name) and name not in self._names:
                renaming += ["--replace-needed", name, self._borrow(name)]
        if renaming:
            _patchelf(*renaming, copy)
        _patchelf("--set-rpath", f"$ORIGIN/{os.path.relpath(self._folder, copy.parent)}", copy)

    def _borrow(self, name: str) -> str:
        private = _private_name(name)
        if private not in self._names:
            source = (self._toolchain / "lib" / name).resolve(strict=True)
            self.borrowed.append(source)
            self.add(source, self._folder / private)
            _patchelf("--set-soname", private, self._folder / private)
        return private

    def oldest_glibc(self) -> tuple[int, ...]:
        """The first version that has all that the files need."""
        reader = self._toolchain / "bin" / "llvm-objdump"
        listing = subprocess.check_output([reader, "--private-headers", *self._copies], text=True)
        return max(tuple(map(int, found)) for found in re.findall(r" GLIBC_(\d+)\.(\d+)", listing))
