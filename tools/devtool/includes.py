"""What a C++ file includes, found by reading `#include` lines. Conditions are ignored."""

from __future__ import annotations

import re
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<].+?[">])', re.MULTILINE)


class IncludeGraph:
    """Follows includes through the source tree and the build folder, and no further."""

    def __init__(self, source_root: Path, build_root: Path) -> None:
        self._source_root = source_root
        self._build_root = build_root
        self._direct: dict[Path, dict[str, Path | None]] = {}

    def _includes_of(self, file: Path) -> dict[str, Path | None]:
        if file not in self._direct:
            folders = (file.parent, self._source_root, self._build_root)
            self._direct[file] = {
                spelling: next(filter(Path.is_file, (f / spelling[1:-1] for f in folders)), None)
                for spelling in INCLUDE.findall(file.read_text(errors="replace"))
            }
        return self._direct[file]

    def files(self, source: Path) -> list[Path]:
        """`source` and the files of ours, written or generated, that it reaches."""
        reached = [source]
        for file in reached:
            for target in self._includes_of(file).values():
                if target and target not in reached:
                    reached.append(target)
        return reached

    def headers(self, source: Path) -> list[str]:
        """The headers that `source` reaches and that stand alone, spelled as after `#include`."""
        written = [file for file in self.files(source) if self._build_root not in file.parents]
        spellings = [spelling for file in written for spelling in self._includes_of(file)]
        return [name for name in dict.fromkeys(spellings) if Path(name[1:-1]).suffix in ("", ".h")]
