"""The hooks through which pip builds the wheel of `tools/dev package` (PEP 517)."""

from __future__ import annotations

import fcntl
import filecmp
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from devtool.host import ROOT, cache_dir

SOURCES = (
    *("CMakeLists.txt", "README.md", "pyproject.toml"),
    *("cmake", "dialects", "docs", "examples", "frontend", "passes", "runtime", "tests", "tools"),
)


def _source_files(root: Path) -> set[Path]:
    paths = [path for name in SOURCES for path in (root / name, *(root / name).rglob("*"))]
    names = {path.relative_to(root) for path in paths if path.is_file()}
    return {name for name in names if "__pycache__" not in name.parts}


def mirror_sources(source: Path, copy: Path) -> None:
    """Touches only the files that differ, so that a build of the copy redoes no others."""
    wanted, present = _source_files(source), _source_files(copy)
    for name in present - wanted:
        (copy / name).unlink()
    for name in wanted:
        if name not in present or not filecmp.cmp(source / name, copy / name, shallow=False):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, copy / name)


def _package(root: Path, folder: str) -> str:
    python = "{}.{}".format(*sys.version_info[:2])
    # A checkout's MESHWRIGHT_BUILD would be configured afresh for the copy.
    variables = os.environ if root == ROOT else {**os.environ, "MESHWRIGHT_BUILD": ""}
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, str(root / "tools/dev"), "package", "--python", python, scratch]
        if subprocess.run(command, env=variables, check=False).returncode != 0:
            sys.exit("Meshwright could not be built; the messages are above")
        (wheel,) = Path(scratch).iterdir()
        shutil.move(str(wheel), os.path.join(folder, wheel.name))
    return wheel.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    built = Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build") / "CMakeCache.txt"
    if built.exists() and f"CMAKE_HOME_DIRECTORY:INTERNAL={ROOT}\n" in built.read_text():
        return _package(ROOT, wheel_directory)
    # pip clones into a new folder each time, where an upgrade would compile everything again.
    with open(cache_dir() / "source.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mirror_sources(ROOT, cache_dir() / "source")
        return _package(cache_dir() / "source", wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    # Unlike this file, it needs the Python of `requires-python`.
    from packager.metadata import core_metadata, release

    name = f"{release()}.tar.gz"
    with tarfile.open(os.path.join(sdist_directory, name), "w:gz") as archive:
        for path in sorted(_source_files(ROOT)):
            archive.add(ROOT / path, f"{release()}/{path}")
        text = core_metadata().encode()
        entry = tarfile.TarInfo(f"{release()}/PKG-INFO")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    return name
