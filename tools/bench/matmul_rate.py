"""The rate of oneDNN's plain float32 matmul, with every core multiplying matrices of its own."""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.processes import BenchError
from bench.workloads import RANKS

SIZE = 1000
REPEATS = 4
# From oneDNN's C interface: the CPU's engine, a stream in order, float32, a row-major matrix, and
# the roles of the left operand, the right operand and the result.
CPU, IN_ORDER, F32, ROW_MAJOR, ROLES = 1, 1, 3, 3, (1, 33, 17)


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


class _Core:
    """Both of the library's ways to multiply, on whichever thread calls them."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libdnnl.so"))
        except OSError as error:
            raise BenchError(f"cannot load oneDNN: {error}") from error
        self._matrices = np.random.default_rng(0).random((3, SIZE, SIZE), np.float32)
        self._pointers = [ctypes.c_void_p(each.ctypes.data) for each in self._matrices]
        self._call("threadpool_interop_set_max_concurrency", 1)
        engine = self._create("engine", CPU, ctypes.c_size_t(0))
        self._stream = self._create("stream", engine, IN_ORDER)
        shape = (ctypes.c_int64 * 2)(SIZE, SIZE)
        layout = ctypes.c_void_p()
        self._call("memory_desc_create_with_tag", ctypes.byref(layout), 2, shape, F32, ROW_MAJOR)
        choice = self._create("matmul_primitive_desc", engine, layout, layout, None, layout, None)
        self._primitive = self._create("primitive", choice)
        memories = [self._create("memory", layout, engine, each) for each in self._pointers]
        self._arguments = (_Argument * 3)(*map(_Argument, ROLES, memories))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"dnnl_{name}")(*arguments):
            raise BenchError(f"dnnl_{name} failed with status {status}")

    def _create(self, kind: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(f"{kind}_create", ctypes.byref(handle), *arguments)
        return handle

    def primitive(self) -> None:
        self._call("primitive_execute", self._primitive, self._stream, 3, self._arguments)

    def sgemm(self) -> None:
        size, plain, (a, b, c) = ctypes.c_int64(SIZE), ctypes.c_char(b"N"), self._pointers
        one, zero = ctypes.c_float(1), ctypes.c_float(0)
        self._call("sgemm", plain, plain, size, size, size, one, a, size, b, size, zero, c, size)

    def rate(self, multiply: Callable[[_Core], None]) -> float:
        self._call("threadpool_interop_set_max_concurrency", 1)
        multiply(self)
        start = time.perf_counter()
        for _ in range(REPEATS):
            multiply(self)
        return 2 * SIZE**3 * REPEATS / (time.perf_counter() - start)


class MatmulRate:
    def __init__(self) -> None:
        self._cores = [_Core() for _ in range(RANKS)]

    def measure(self) -> float:
        """FLOP/s of all the cores, by the faster way."""
        with ThreadPoolExecutor(RANKS) as threads:
            return max(
                sum(threads.map(_Core.rate, self._cores, [multiply] * RANKS))
                for multiply in (_Core.primitive, _Core.sgemm)
            )
