"""Checks that each folder includes and links only what docs/architecture.md allows it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

# The starts of the paths that a folder may include. tools/, tests/ and examples/ may use all.
ALLOWED = {
    "dialects": ("dialects/",),
    "passes": ("passes/", "dialects/", "runtime/program/"),
    "frontend": ("frontend/", "passes/", "dialects/", "runtime/"),
    "runtime": ("runtime/",),
}
OURS = (*ALLOWED, "tools", "tests", "examples")
COMPILER_HEADERS = ("mlir/", "mlir-c/", "llvm/", "llvm-c/", "lld/")
COMPILER_LIBRARIES = re.compile(r"MLIR\w*|LLVM\w*|lld\w*")
SCHEMA_LIBRARY = "meshwright_schema"
INCLUDE = re.compile(r'^\s*(?:#\s*include|include|import)\s*["<](.+?)[">]', re.MULTILINE)
DEFINED_LIBRARY = re.compile(r"(?:\w+_library|meshwright_proto)\((meshwright_\w+)")


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, str]]:
    for match in pattern.finditer(text):
        yield text.count("\n", 0, match.end()) + 1, match[1]


def _include_faults(root: Path, folder: str) -> Iterator[str]:
    for file in sorted((root / folder).rglob("*")):
        if file.suffix not in (".cc", ".h", ".td", ".proto"):
            continue
        for line, path in _matches(INCLUDE, file.read_text()):
            place = f"{file.relative_to(root)}:{line}"
            if ".." in Path(path).parts:
                yield f"{place}: spell '{path}' from the root of the tree"
            elif folder == "runtime" and path.startswith(COMPILER_HEADERS):
                yield f"{place}: the runtime may use neither MLIR nor LLVM, and includes '{path}'"
            elif path.split("/")[0] in OURS and not path.startswith(ALLOWED[folder]):
                allowed = ", ".join(ALLOWED[folder])
                yield f"{place}: '{path}' is not in {allowed}; move the code to a folder that may"


def _link_faults(root: Path) -> Iterator[str]:
    """runtime/program/ has more than the schema, so the includes alone would let too much by."""
    lists = {
        file.relative_to(root): re.sub(r'#.*|"[^"]*"', "", file.read_text())
        for folder in OURS
        for file in sorted((root / folder).rglob("CMakeLists.txt"))
    }
    homes = {
        name: f"{file.parts[0]}/"
        for file, text in lists.items()
        for name in DEFINED_LIBRARY.findall(text)
    }
    homes[SCHEMA_LIBRARY] = "runtime/program/"
    for file, text in lists.items():
        folder = file.parts[0]
        for line, name in _matches(re.compile(r"(\w+)"), text if folder in ALLOWED else ""):
            is_ours = name in homes and not homes[name].startswith(ALLOWED[folder])
            is_compiler = name == "meshwright_mlir" or COMPILER_LIBRARIES.fullmatch(name)
            if is_ours or (folder == "runtime" and is_compiler):
                yield f"{file}:{line}: {folder}/ may not link {name}"


def dependency_faults(root: Path) -> list[str]:
    includes = [fault for folder in ALLOWED for fault in _include_faults(root, folder)]
    return includes + list(_link_faults(root))
