"""Starts a training job, does it harm while it runs, and sees what is left of it."""

import contextlib
import ctypes
import errno
import json
import os
import platform
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

from harness import EMULATOR, TIMEOUT_SECONDS, TOOLS
from test_gpu_failures import processes_in
from test_launchers import children_of, mpirun, shell

PRELOAD = TOOLS.parent / "lib" / "libtest_faults.so"
# The memory in which a thread hangs, as /proc lists it: the data, or the generated kernels.
TRAPS = {"hang-mapping": r".*/tensors-[^/]*$", "hang-kernel": r"r-xp .*/memfd:"}
# How a message says that a rank is the cause.
BLAME = re.compile(
    r"rank (\d+) (?:has stalled|has not answered|has died|was ended|failed)|failed on rank (\d+)"
)


def blamed(messages):
    return {int(one or other) for one, other in BLAME.findall(messages)}


def signal_thread(process, thread, number):
    tgkill = {"x86_64": 234, "aarch64": 131}[platform.machine()]
    ctypes.CDLL(None).syscall(tgkill, process, thread, number)


class MissedError(Exception):
    """The run ended before the fault could strike."""


class Job:
    """One run of dist-run in `folder`, which has its `metrics` and its checkpoints in `saved`.

    `mode` is threads, mpi, messages (MPI without shared memory), gpus or mpi-gpus.
    """

    def __init__(self, folder, mode, ranks, arguments, variables=()):
        self.folder, self.mode, self.ranks = folder, mode, ranks
        self.uses_mpi = mode not in ("threads", "gpus")
        self.shared_files = set()
        words = ["env", f"LD_PRELOAD={PRELOAD}", *variables]
        words += [f"LD_LIBRARY_PATH={EMULATOR}"] * mode.endswith("gpus")
        words += ["MESHWRIGHT_SHARED_MEMORY=0"] * (mode == "messages")
        if self.uses_mpi:
            words[:0] = *mpirun(ranks), *shell("echo $$ > new$$; mv new$$ process$PMIX_RANK")
        for stale in folder.glob("process*"):
            stale.unlink()
        self.process = subprocess.Popen(
            [*map(str, [*words, TOOLS / "dist-run", *arguments])],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background would pass on that it ignores the signal.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            (self.process.terminate if self.uses_mpi else self.process.kill)()
        self.process.communicate()

    def until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            if self.process.poll() is not None and not (result := condition()):
                assert self.process.returncode == 0, self.process.stderr.read()
                raise MissedError
            assert time.monotonic() < deadline
            time.sleep(0.003)
        return result

    def step(self):
        """The last one in the metrics."""
        with contextlib.suppress(OSError, IndexError), open(self.folder / "metrics", "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1000))
            return int(re.findall(rb'"step": (\d+),', file.read())[-1])
        return 0

    def reach(self, step):
        self.until(lambda: self.step() >= step)
        for rank in range(self.ranks):
            with contextlib.suppress(OSError):
                maps = Path(f"/proc/{self.process_of(rank)}/maps").read_text()
                self.shared_files.update(re.findall(r"(/dev/shm/\S+)$", maps, re.MULTILINE))

    def process_of(self, rank):
        if self.mode == "threads":
            return self.process.pid
        if self.uses_mpi:
            self.until((self.folder / f"process{rank}").exists)
            return int((self.folder / f"process{rank}").read_text())
        # Before these there was one child, which counted the GPUs.
        return self.until(
            lambda: len(all_ := children_of(self.process.pid)) == self.ranks and all_
        )[rank]

    def thread_of(self, rank):
        if self.mode != "threads" or rank == 0:
            return self.process_of(rank)
        for name in Path(f"/proc/{self.process.pid}/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                if name.read_text() == f"rank {rank}\n":
                    return int(name.parent.name)
        raise MissedError

    def order(self, rank, place, action="hang", first=0, second=0):
        """Of tests/runtime/support/faults.cc."""
        by_thread = self.mode == "threads" and place in ("write", "kernel")
        victim = f"t{self.thread_of(rank)}" if by_thread else f"p{self.process_of(rank)}"
        (self.folder / "order").write_text(f"{place} {action} {victim} {first} {second}")
        (self.folder / "order").rename(self.folder / "fault")

    def has_struck(self):
        return (self.folder / "struck").exists()

    def strike(self, fault, rank):
        process = self.process_of(rank)
        if fault in ("kill", "stop"):
            os.kill(process, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        elif fault == "file-size":
            resource.prlimit(process, resource.RLIMIT_FSIZE, (64, 64))
        elif fault in ("full-disk", "disk-error"):
            error = errno.ENOSPC if fault == "full-disk" else errno.EIO
            self.order(rank, "write" if fault == "full-disk" else "fsync", "fail", error)
        elif fault in TRAPS:
            maps = Path(f"/proc/{process}/maps").read_text()
            if not (found := re.search(rf"^(\w+)-(\w+) {TRAPS[fault]}", maps, re.MULTILINE)):
                raise MissedError
            span = (int(end, 16) for end in found.groups())
            self.order(rank, fault.removeprefix("hang-"), "hang", *span)
        else:
            self.order(rank, fault.removeprefix("hang-"))
        if fault in TRAPS:
            thread = self.thread_of(rank)
            self.until(lambda: self.has_struck() or signal_thread(process, thread, signal.SIGUSR2))
        elif fault not in ("kill", "stop", "file-size"):
            self.until(self.has_struck)

    def end(self):
        """Waits for it, sees that nothing is left behind, and returns its messages."""
        _, messages = self.process.communicate(timeout=TIMEOUT_SECONDS)
        deadline = time.monotonic() + 10
        while processes_in(self.folder) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not processes_in(self.folder), "a process has outlived the run"
        assert not [path for path in self.shared_files if os.path.exists(path)]
        return messages

    def fails(self):
        messages = self.end()
        assert 1 <= self.process.returncode <= 125, messages
        return messages


def metrics_in(folder):
    """Without the times."""
    lines = (folder / "metrics").read_text().splitlines()
    return [{**json.loads(line), "step_ms": None} for line in lines]
