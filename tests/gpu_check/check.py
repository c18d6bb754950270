#!/usr/bin/env python3
"""Checks Meshwright on this machine's GPUs, and writes a report. It needs Python 3.8 or later."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import gzip
import importlib.util
import json
import math
import os
import random
import signal
import statistics
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MANIFEST = "manifest.json"
ARCHIVE = "runtime.tar.gz"
PROGRAM = "program.gz"
TYPE_CODES = {"BOOL": "B", "I8": "b", "I16": "h", "I32": "i", "I64": "q", "F32": "f", "F64": "d"}
# So that one hang leaves time for the other checks.
LONGEST_COMMAND_SHARE = 0.25
# torch.compile may take minutes.
COMPILE_PATIENCE = 2
# The second follows an update. Later ones drift apart, as AdamW amplifies rounding in both systems.
CHECKED_LOSSES = 2
LOSS_TOLERANCES = {"f32": 1e-4, "bf16": 5e-3}
# NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
SHARED_GPU = {"NCCL_NET": "Socket", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}


class CheckError(Exception):
    pass


def read_tensors(path: Path) -> dict[str, tuple[list[int], array[Any]]]:
    """The shapes and elements of a safetensors file."""
    content = memoryview(path.read_bytes())
    start = 8 + struct.unpack_from("<Q", content)[0]
    tensors = {}
    for name, entry in json.loads(bytes(content[8:start])).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = array(TYPE_CODES[entry["dtype"]])
            values.frombytes(content[start + begin : start + end])
            tensors[name] = entry["shape"], values
    return tensors


def write_tensors(path: Path, tensors: dict[str, tuple[list[int], array[Any]]]) -> None:
    header, end = {}, 0
    types = {code: name for name, code in TYPE_CODES.items()}
    for name, (shape, values) in tensors.items():
        offsets = [end, end := end + len(values) * values.itemsize]
        header[name] = {"dtype": types[values.typecode], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, values in tensors.values():
            values.tofile(file)


def read_lines(path: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def find_gpus() -> list[str]:
    """Their names. Without a driver there are none, and every check then says why."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


class Machine:
    """Runs the unpacked programs, within the time that is left."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.longest_command = LONGEST_COMMAND_SHARE * seconds
        self.gpus = find_gpus()
        self.programs = folder / "bin"
        with tarfile.open(HERE / ARCHIVE) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        # The libraries may be only in the toolkit, or in the packages that PyTorch brought.
        paths = [str(folder / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
        paths.append(os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/lib64")
        paths += [str(lib) for root in sys.path for lib in Path(root).glob("nvidia/*/lib")]
        self.variables = {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths)),
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
        }

    def start(
        self, command: list[Any], folder: Path, each: list[dict[str, str]], patience: float = 1
    ) -> tuple[int, str]:
        """Runs a process for each set of variables. Returns the worst status, and the output."""
        end = min(self.deadline, time.monotonic() + patience * self.longest_command)
        if end <= time.monotonic():
            raise CheckError("not run, as the time is up")
        processes = []
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            try:
                for variables in each:
                    process = subprocess.Popen(
                        [str(word) for word in command],
                        cwd=folder,
                        env={**os.environ, **variables},
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
                    processes.append(process)
                status = max((p.wait(end - time.monotonic()) for p in processes), key=abs)
            except subprocess.TimeoutExpired:
                log.write("(stopped, as it took too long)\n")
                status = -signal.SIGKILL
            finally:
                for process in processes:
                    if process.poll() is None:
                        with contextlib.suppress(ProcessLookupError):
                            os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            return status, log.read()

    def tool(self, name: str, arguments: list[Any], folder: Path) -> tuple[int, str]:
        return self.start([self.programs / name, *arguments], folder, [self.variables])

    def shares_a_gpu(self, ranks: int) -> bool:
        return 0 < len(self.gpus) < ranks

    def dist_run(self, arguments: list[Any], folder: Path, ranks: int) -> tuple[int, str]:
        if not self.shares_a_gpu(ranks):
            return self.tool("dist-run", arguments, folder)
        # As torchrun would start them, but all on the first GPU.
        common = {**self.variables, **SHARED_GPU, "TORCHELASTIC_RUN_ID": folder.name}
        common.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks), LOCAL_RANK="0")
        each = [{**common, "RANK": str(r), "NCCL_HOSTID": f"host{r}"} for r in range(ranks)]
        return self.start([self.programs / "dist-run", *arguments], folder, each)


def succeeded(result: tuple[int, str]) -> str:
    status, output = result
    if status != 0:
        raise CheckError(f"ended with status {status}\n{output}")
    return output


def check_conformance(machine: Machine, folder: Path) -> str:
    output = succeeded(machine.tool("gpu_conformance", ["--gtest_brief=1"], folder))
    totals = [line for line in output.splitlines() if line.startswith(("[  PASSED", "[  SKIPPED"))]
    if not totals or "[  PASSED  ] 0 " in output:
        raise CheckError(f"no test ran\n{output}")
    return " ".join(" ".join(totals).split())


def unpack_program(name: str, folder: Path) -> Path:
    program = folder / "program"
    program.write_bytes(gzip.decompress((HERE / "cases" / name / PROGRAM).read_bytes()))
    return program


def check_case(case: dict[str, Any], machine: Machine, folder: Path) -> str:
    source = HERE / "cases" / case["name"]
    arguments = [unpack_program(case["name"], folder), "--data", source / "data", *case["flags"]]
    arguments += ["--metrics", "metrics", "--outputs", "outputs"]
    trains = any(name.startswith("parameter ") for name in case.get("allowed_errors", ()))
    result = machine.dist_run(arguments + ["--save", "saved"] * trains, folder, case["ranks"])
    if "refusal" in case:
        if result[0] != 1 or not all(text in result[1] for text in case["refusal"]):
            raise CheckError(f"should fail and mention {case['refusal']}, but gave {result}")
        return ""
    succeeded(result)

    found = {f"output {key}": value for key, value in read_tensors(folder / "outputs").items()}
    for step, line in enumerate(read_lines(folder / "metrics")):
        found.update({f"{key} {step}": ([], array("d", [value])) for key, value in line.items()})
    if trains:
        succeeded(machine.tool("dist-ckpt", ["merge", "saved", "-o", "merged"], folder))
        found.update({f"parameter {k}": v for k, v in read_tensors(folder / "merged").items()})
    problems = []
    for name, (shape, expected) in read_tensors(source / "expected").items():
        allowed = case["allowed_errors"][name]
        if name not in found or found[name][0] != shape:
            problems.append(f"{name} is missing, or its shape is not {shape}")
        elif not (error := math.dist(found[name][1], expected)) <= allowed:
            problems.append(f"{name} is off by {error:.3g} in norm; {allowed:.3g} is allowed")
    if problems:
        raise CheckError("differs from PyTorch\n" + "\n".join(problems))
    return f"{case['ranks']} ranks on one GPU" if machine.shares_a_gpu(case["ranks"]) else ""


def make_up_tensors(benchmark: dict[str, Any], folder: Path) -> None:
    generator = random.Random(0)

    def floats(shape: list[int], centre: float, spread: float) -> tuple[list[int], array[Any]]:
        # Python is too slow to draw them all. With a prime period, the rows still differ.
        count = math.prod(shape)
        draws = (centre + generator.uniform(-spread, spread) for _ in range(min(count, 100_003)))
        period = array("f", draws)
        return shape, (period * -(-count // len(period)))[:count]

    def tokens(shape: list[int], bound: int) -> tuple[list[int], array[Any]]:
        return shape, array("q", generator.choices(range(bound), k=math.prod(shape)))

    weights = {
        name: floats(shape, int("norm" in name and name.endswith("weight")), shape[-1] ** -0.5)
        for name, shape in benchmark["weights"].items()
    }
    write_tensors(folder / "weights", weights)
    bound = benchmark["sizes"].get("vocabulary")
    data = {
        name: tokens(shape, bound) if bound else floats(shape, 0, 1)
        for name, shape in benchmark["inputs"].items()
    }
    write_tensors(folder / "data", data)


def judge_goal(benchmark: dict[str, Any], speedup: float, peer: str) -> str:
    if not benchmark["goal"]:
        return ""
    verdict = "met" if speedup >= benchmark["goal"] else "MISSED"
    if benchmark["toy"] or not peer.endswith("cuda"):
        verdict = "judged only at full size, with both on a GPU"
    return f", goal {benchmark['goal']}x: {verdict}"


def check_benchmark(benchmark: dict[str, Any], machine: Machine, folder: Path) -> str:
    def median_ms(name: str) -> float:
        lines = read_lines(folder / name)[benchmark["warmup_steps"] :]
        return statistics.median(line["step_ms"] for line in lines)

    def first_losses(name: str) -> list[float]:
        return [line["loss"] for line in read_lines(folder / name)[:CHECKED_LOSSES]]

    make_up_tensors(benchmark, folder)
    arguments = [unpack_program(benchmark["name"], folder), "--data", "data"]
    arguments += ["--load", "weights", "--steps", benchmark["steps"]]
    for name, flags in (("graph", []), ("plain", ["--no-cuda-graph"])):
        succeeded(machine.tool("dist-run", [*arguments, "--metrics", name, *flags], folder))
    times = f"{median_ms('graph'):.4g} ms a step, {median_ms('plain'):.4g} without a graph"
    if not importlib.util.find_spec("torch"):
        return f"{times}; PyTorch is not installed"

    command = [sys.executable, "-B", HERE / "torch_peer.py", json.dumps(benchmark)]
    status, output = machine.start(
        command, folder, [{}], COMPILE_PATIENCE if benchmark["compiles"] else 1
    )
    if status != 0:
        raise CheckError(f"{times}; PyTorch ended with status {status}\n{output}")
    peer = (folder / "peer-name").read_text()
    times += f"; {peer}: {median_ms('peer'):.4g}"
    ours, theirs = first_losses("graph"), first_losses("peer")
    tolerance = LOSS_TOLERANCES[benchmark["precision"]]
    if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(ours, theirs)):
        raise CheckError(f"{times}; the first losses are {ours}, and PyTorch's {theirs}")
    speedup = median_ms("peer") / median_ms("graph")
    return f"{times}; {speedup:.3g}x{judge_goal(benchmark, speedup, peer)}"


def list_checks(toy: bool) -> dict[str, Callable[[Machine, Path], str]]:
    manifest = json.loads((HERE / MANIFEST).read_text())
    benchmarks = [each for each in manifest["benchmarks"] if each["toy"] == toy]
    return {
        "conformance": check_conformance,
        **{case["name"]: partial(check_case, case) for case in manifest["cases"]},
        **{each["name"]: partial(check_benchmark, each) for each in benchmarks},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-check-report.txt"))
    parser.add_argument("--toy", action="store_true", help="shrink the benchmark, for the emulator")
    parser.add_argument("--seconds", type=float, default=460, help="the time for all the checks")
    parser.add_argument("words", nargs="*", help="run only the checks whose names hold one")
    options = parser.parse_args()
    checks = list_checks(options.toy)
    names = [name for name in checks if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no check matches {options.words}; there are {', '.join(checks)}")
    try:
        report = options.report.open("w")
    except OSError as error:
        parser.error(f"cannot write the report: {error}")

    def say(text: str) -> None:
        for stream in (sys.stdout, report):
            print(text.rstrip(), file=stream, flush=True)

    failed = 0
    with report, tempfile.TemporaryDirectory() as scratch:
        machine = Machine(Path(scratch), options.seconds)
        say(f"GPUs: {', '.join(machine.gpus) or 'none'}")
        for name in names:
            start = time.monotonic()
            try:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    verdict, note = "ok", checks[name](machine, Path(folder))
            except Exception as error:  # Whatever it is, the other checks still run.
                failed += 1
                verdict, note = "FAILED", str(error) if type(error) is CheckError else repr(error)
            note = note.strip().replace("\n", "\n    ")
            say(f"{verdict:7}{name:40}{time.monotonic() - start:6.1f} s  {note}")
        say(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
