"""What a tool costs in processor time and in resident memory, mapped files included."""

import os
import subprocess
import sys
from typing import NamedTuple

from harness import TIMEOUT_SECONDS, TOOLS

# A child's peak starts at that of its parent, so a small process stands in between.
METER = """import os, sys
quiet = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
os.write(1, b"%f %d\\n" % (used.ru_utime + used.ru_stime, used.ru_maxrss * 1024))
sys.exit(status != 0)"""


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def usage_of(workspace, tool, *arguments, launcher=()):
    """Under a launcher, the most that any one process used."""
    command = [*launcher, sys.executable, "-Sc", METER, TOOLS / tool, *arguments]
    printed = subprocess.check_output(
        [*map(str, command)], cwd=workspace.folder, text=True, timeout=TIMEOUT_SECONDS
    )
    seconds, peaks = zip(*map(str.split, printed.splitlines()), strict=True)
    return Usage(max(map(float, seconds)), max(map(int, peaks)))


def cache_in_huge_pages(path):
    """The worst case for a reader of a mapping, which then gets 2 MiB for each byte it touches.

    Linux caches a file so after large writes from resident memory, if its file system can.
    """
    contents = bytearray(path.read_bytes())
    path.unlink()
    with open(path, "wb", buffering=0) as file:
        assert os.write(file.fileno(), contents) == len(contents)
