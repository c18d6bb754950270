"""Where things are on this machine, and how much work it can take at once."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CGROUP = Path("/sys/fs/cgroup")
# The peak of a compiler or of clang-tidy on a file with MLIR's heavier headers.
BYTES_PER_JOB = 2 << 30


class DevError(Exception):
    """A failure whose message says what to do."""


def build_dir() -> Path:
    return Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build").resolve()


def cache_dir() -> Path:
    override = os.environ.get("MESHWRIGHT_CACHE")
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(override).resolve() if override else base / "meshwright"
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DevError(f"{error}; set MESHWRIGHT_CACHE to a folder that you can write") from error
    return path


def _numbers_in(path: Path, pattern: str) -> list[int]:
    """The groups of the pattern's first match; none if the file or the match is missing."""
    try:
        match = re.search(pattern, path.read_text())
    except OSError:
        return []
    return [int(group) for group in match.groups()] if match else []


def parallel_jobs() -> int:
    """As many as the cores and the memory allow, a container's limits included."""
    override = os.environ.get("MESHWRIGHT_JOBS")
    if override:
        if not override.isdigit() or int(override) == 0:
            raise DevError(f"MESHWRIGHT_JOBS is '{override}'; set it to a positive number")
        return int(override)
    limits = [len(os.sched_getaffinity(0))]
    quota = _numbers_in(CGROUP / "cpu.max", r"^(\d+) (\d+)")
    if quota:
        limits.append(math.ceil(quota[0] / quota[1]))
    memory = [kib << 10 for kib in _numbers_in(Path("/proc/meminfo"), r"MemAvailable:\s*(\d+)")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        memory += _numbers_in(CGROUP / limit, r"^(\d+)")
    return max(1, min(limits + [size // BYTES_PER_JOB for size in memory]))
