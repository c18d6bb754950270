"""Joins C++ files into translation units, so that their common headers are read only once.

Files that would clash are kept apart. That is guessed from their text, which clang-format has made
regular, and a wrong guess only costs time.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

# Enough to make the headers a small part of the time, and few enough to share out between cores.
LARGEST_BATCH = 40

NOT_CODE = re.compile(r'R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|//[^\n]*', re.S)
# What starts in the first column is at a namespace's level.
DECLARED = re.compile(
    r"^(?:(?:struct|class|enum class|enum|#define) (\w+)\b(?!::)"
    r"|(?!namespace|template|using \w*::)(?=\w)(?:[^(=;{\n]*?[ *&])?(\w+)(?:[(\[{;]| =))",
    re.MULTILINE,
)
UNQUALIFIED = re.compile(r"(?<![\w.])(?<!->)(?<!::)(k?[A-Z]\w*|\w+(?=\())")
# TableGen gives its helpers the same names in each dialect.
GENERATED = re.compile(r'^#include "[\w/]*?(\w+\.cc\.inc)"', re.MULTILINE)
BORROWED = re.compile(r"^\s*(?:using [\w:]*::(\w+);|namespace (\w+) =)", re.MULTILINE)


@cache
def _code(file: Path) -> str:
    return NOT_CODE.sub("", file.read_text(errors="replace"))


@cache
def _declared(file: Path) -> set[str]:
    names = {kind or other for kind, other in DECLARED.findall(_code(file))}
    names.update(GENERATED.findall(file.read_text(errors="replace")))
    return {name for name in names if not name.isupper() and name != "static_assert"}


@cache
def _mentioned(file: Path) -> set[str]:
    return set(UNQUALIFIED.findall(_code(file))) | _declared(file)


def _may_borrow_in_vain(file: Path) -> bool:
    """Whether a `using` looks unused. Another file's use of the same name would hide that."""
    names = (used or alias for used, alias in BORROWED.findall(_code(file)))
    return any(len(re.findall(rf"(?<!::)\b{name}\b(?! =)", _code(file))) == 0 for name in names)


@dataclass
class Unit:
    source: Path
    flags: tuple[str, ...]
    headers: set[Path]
    uses_mlir: bool
    passed_marker: Path


@dataclass
class Batch:
    units: list[Unit] = field(default_factory=list)
    _first_lines: list[int] = field(default_factory=list)

    def write(self, path: Path) -> None:
        """Copies the text, since some checks look only at the main file."""
        text = ""
        self._first_lines = []
        for unit in self.units:
            self._first_lines.append(text.count("\n") + 1)
            # After an #undef, a repeated #include is not a finding.
            text += unit.source.read_text() + "\n#undef MESHWRIGHT_NEXT_FILE\n"
        path.write_text(text)

    def origin(self, line: int) -> str:
        """`FILE:LINE` for a line of what was written."""
        index = bisect_right(self._first_lines, line) - 1
        return f"{self.units[index].source}:{line - self._first_lines[index] + 1}"


def _take_batch(waiting: list[Unit]) -> Batch:
    """Removes from `waiting` its first file, and others that can follow it."""
    first = waiting[0]
    batch = Batch()
    private: set[str] = set()
    defined: set[str] = set()
    read: set[Path] = set()
    for unit in list(waiting):
        if (unit.flags, unit.uses_mlir) != (first.flags, first.uses_mlir):
            continue
        alone = _may_borrow_in_vain(unit.source)
        names = _mentioned(unit.source).union(*map(_declared, unit.headers - read))
        own = _declared(unit.source).difference(*map(_declared, unit.headers))
        clashes = names & private or _declared(unit.source) & defined
        if batch.units and (alone or clashes or any(own & _declared(h) for h in read)):
            continue
        waiting.remove(unit)
        batch.units.append(unit)
        private |= own
        defined |= _declared(unit.source)
        read |= unit.headers
        if alone or len(batch.units) == LARGEST_BATCH:
            break
    return batch


def make_batches(units: list[Unit]) -> list[Batch]:
    """The slowest come first."""
    waiting = sorted(units, key=lambda unit: unit.source)
    batches = []
    while waiting:
        batches.append(_take_batch(waiting))
    return sorted(batches, key=lambda b: (b.units[0].uses_mlir, len(b.units)), reverse=True)
