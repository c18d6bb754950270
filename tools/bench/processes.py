"""The processes that the benchmark starts, and the cores that they share."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.workloads import RANKS

SHOWN_LOG_LINES = 12
POLL_SECONDS = 1.0


class BenchError(Exception):
    """A row cannot be measured. The others still can."""


def pin_to_one_core_per_rank() -> list[int]:
    """Children inherit the choice. Two hardware threads of one core count once."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    chosen = list(cores.values() if len(cores) >= RANKS else os.sched_getaffinity(0))[:RANKS]
    os.sched_setaffinity(0, chosen)
    return chosen


def _family(pid: int) -> list[int]:
    """The process and its descendants."""
    children = collections.defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(path.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(path.parent.name))
    family = [pid]
    for member in family:
        family += children[member]
    return family


class Child:
    """A process whose lines are read from its standard output, or from the FIFO `source`."""

    def __init__(
        self, command: Sequence[str | Path], source: Path | None = None, **variables: str
    ) -> None:
        self._name = " ".join(map(str, command))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In a group of its own, it is ended by the system if it is left behind while stopped.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._log if source else subprocess.PIPE,
            stderr=self._log,
            env=os.environ | variables,
            process_group=0,
            bufsize=0,
        )
        # With a writer of our own, the FIFO does not seem to have ended before it is opened.
        self._source = self._process.stdout or Path(source or "").open("r+b", buffering=0)  # noqa: SIM115
        self._unread = b""

    def write_line(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # The next read says why.
            self._process.stdin.write(line.encode() + b"\n")

    def read_lines(self) -> list[bytes]:
        """All that have come, and at least one."""
        while b"\n" not in self._unread:
            is_ready = select.select([self._source], [], [], POLL_SECONDS)[0]
            more = os.read(self._source.fileno(), 1 << 20) if is_ready else b""
            if not more and (is_ready or self._process.poll() is not None):
                raise self._failure()
            self._unread += more
        *lines, self._unread = self._unread.split(b"\n")
        return lines

    def _failure(self) -> BenchError:
        status = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()[-SHOWN_LOG_LINES:]
        return BenchError("\n".join([f"{self._name} ended with status {status}:", *lines]))

    def signal(self, number: signal.Signals) -> None:
        """To its descendants too, since mpirun puts each rank in another group."""
        for pid in _family(self._process.pid) if self._process.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])

    def end(self) -> None:
        """mpirun gets the chance to remove its shared memory."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        self._source.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2 * POLL_SECONDS)
        self.signal(signal.SIGKILL)
        self._process.wait()
        self._log.close()
