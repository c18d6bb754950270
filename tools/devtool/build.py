"""Configures and builds the tree with the build environment's toolchain."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from devtool.environment import activated, conda_environment
from devtool.host import ROOT, DevError, build_dir, parallel_jobs


def _is_configured(folder: Path, settings: dict[str, str]) -> bool:
    """Whether the build folder was set up at this path, for this checkout and these settings."""
    cache = folder / "CMakeCache.txt"
    if not cache.exists() or not (folder / "build.ninja").exists():
        return False
    found = dict(re.findall(r"^(\w+):\w+=(.*)$", cache.read_text(), re.MULTILINE))
    places = {"CMAKE_HOME_DIRECTORY": str(ROOT), "CMAKE_CACHEFILE_DIR": str(folder)}
    return all(found.get(name) == value for name, value in {**settings, **places}.items())


def _configure(prefix: Path, folder: Path, more: dict[str, str]) -> None:
    settings = {
        "CMAKE_PREFIX_PATH": str(prefix),
        "CMAKE_C_COMPILER": str(prefix / "bin" / "clang"),
        "CMAKE_CXX_COMPILER": str(prefix / "bin" / "clang++"),
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_LINKER_TYPE": "LLD",
        **more,
    }
    if _is_configured(folder, settings):
        return
    command = ["cmake", "--fresh", "-S", str(ROOT), "-B", str(folder), "-G", "Ninja"]
    command += [f"-D{name}={value}" for name, value in settings.items()]
    if subprocess.run(command, env=activated(prefix), check=False).returncode != 0:
        raise DevError(f"CMake could not configure {folder}; its messages are above")


def build_apart(folder: Path, settings: dict[str, str], targets: list[str]) -> Path:
    """Builds in `folder`, with CMake's variables set so. Returns the build environment's prefix."""
    prefix = conda_environment("build")
    _configure(prefix, folder, settings)
    command = ["ninja", "-C", str(folder), f"-j{parallel_jobs()}", *targets]
    if subprocess.run(command, env=activated(prefix), check=False).returncode != 0:
        raise DevError("the build failed; the messages are above")
    return prefix


def build(targets: list[str] | None = None) -> Path:
    """Builds `targets`, or everything. Returns the build environment's prefix."""
    return build_apart(build_dir(), {}, targets or [])


def set_variable(name: str, value: str) -> None:
    """Sets a variable of CMake's cache, and keeps what has been built."""
    prefix = build(["build.ninja"])
    if _is_configured(build_dir(), {name: value}):
        return
    command = ["cmake", f"-D{name}={value}", str(build_dir())]
    if subprocess.run(command, env=activated(prefix), check=False).returncode != 0:
        raise DevError(f"CMake could not configure {build_dir()}; its messages are above")


def known_targets() -> dict[str, str]:
    """Configures, and gives the rule that makes each of Ninja's targets."""
    prefix = build(["build.ninja"])
    command = ["ninja", "-C", str(build_dir()), "-t", "targets", "all"]
    listing = subprocess.check_output(command, env=activated(prefix), text=True)
    return dict(re.findall(r"^(.*): (\S+)$", listing, re.MULTILINE))


def generate_headers() -> Path:
    """Builds only what a source file needs in order to parse. Returns the prefix."""
    generated = [name for name, rule in known_targets().items() if rule == "CUSTOM_COMMAND"]
    return build([name for name in generated if re.fullmatch(r"[^/].*\.(inc|h)", name)])
