"""Drives the built tools as a user does."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from oracle import Run

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build").resolve() / "bin"
EMULATOR = TOOLS.parent / "lib" / "emulator"
# Only so that a hang ends as a failure.
TIMEOUT_SECONDS = 300


def full(*values):
    """Parameters that run only under --full."""
    return pytest.param(*values, marks=pytest.mark.full)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


class Workspace:
    """A test's folder, in which the tools run. Every file that it makes has a new name."""

    target_flags = ()

    def __init__(self, folder):
        self.folder = folder
        self.variables = {}
        self._numbers = itertools.count()

    def new_path(self, stem, suffix=""):
        return self.folder / f"{stem}-{next(self._numbers)}{suffix}"

    def write(self, stem, suffix, text):
        path = self.new_path(stem, suffix)
        path.write_text(text)
        return path

    def write_plan(self, plan):
        """Writes a string as text format, and a dictionary as JSON."""
        if isinstance(plan, dict):
            return self.write("plan", ".json", json.dumps(plan, indent=2))
        return self.write("plan", ".txtpb", plan)

    def write_tensors(self, tensors):
        path = self.new_path("tensors", ".safetensors")
        save_file({name: np.asarray(value, order="C") for name, value in tensors.items()}, path)
        return path

    def _call(self, tool, arguments):
        return subprocess.run(
            [TOOLS / tool, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )

    def tool(self, tool, *arguments):
        """Runs a tool that must succeed, and returns its standard output."""
        result = self._call(tool, arguments)
        command = " ".join(map(str, result.args))
        assert result.returncode == 0, f"{command}\nended with {result.returncode}\n{result.stderr}"
        return result.stdout

    def warnings(self, tool, *arguments):
        """Runs a tool that must succeed, and returns its standard error."""
        result = self._call(tool, arguments)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def refused(self, tool, *arguments, mentions=()):
        """Runs a tool that must fail cleanly and leave no file behind. Returns its message."""
        before = set(self.folder.rglob("*"))
        result = self._call(tool, arguments)
        message = result.stderr
        assert 1 <= result.returncode <= 125, f"the status is {result.returncode}\n{message}"
        assert message.strip(), "there is no message"
        assert "Stack dump" not in message, message
        for text in map(str, mentions):
            assert text in message, f"the message does not mention {text!r}:\n{message}"
        assert set(self.folder.rglob("*")) == before, "the failure left files behind"
        return message

    def compile(self, model, plan=None, *flags):
        program = self.new_path("program")
        plan_flags = ["--plan", self.write_plan(plan)] if plan else []
        self.tool("dist-compile", model, *plan_flags, *self.target_flags, "-o", program, *flags)
        return program

    def report(self, model, plan=None):
        path = self.new_path("report", ".json")
        self.compile(model, plan, "--report", path)
        return json.loads(path.read_text())

    def run(self, program, data, *flags, steps=1, save=None):
        """`data` is a file or arrays by name. With the folder `save`, the result has parameters."""
        metrics = self.new_path("metrics", ".jsonl")
        outputs = self.new_path("outputs", ".safetensors")
        self.tool(
            "dist-run",
            program,
            *("--data", self.write_tensors(data) if isinstance(data, dict) else data),
            *("--steps", steps, "--metrics", metrics, "--outputs", outputs),
            *(("--save", save) if save else ()),
            *flags,
        )
        return Run(
            metrics=[json.loads(line) for line in metrics.read_text().splitlines()],
            outputs=load_file(outputs),
            parameters=self.merge(save) if save else {},
        )

    def merge(self, checkpoint):
        merged = self.new_path("merged", ".safetensors")
        self.tool("dist-ckpt", "merge", checkpoint, "-o", merged)
        return load_file(merged)

    def train(self, program, data, *flags, steps):
        return self.run(program, data, *flags, steps=steps, save=self.new_path("checkpoint"))

    def run_mlir(self, text, inputs, plan=None):
        """Runs one step of a hand-written model on NumPy arrays. Returns its outputs by name."""
        return self.run(self.compile(self.write("model", ".mlir", text), plan), inputs).outputs


class GpuWorkspace(Workspace):
    """Compiles for CUDA, and runs on the emulated GPU."""

    target_flags = ("--target", "cuda")

    def __init__(self, folder):
        super().__init__(folder)
        if not (EMULATOR / "libcuda.so.1").exists():
            assert not shutil.which("nvcc"), f"nvcc is on PATH, but {EMULATOR} was not built"
            pytest.skip("the project was built without the CUDA toolkit")
        self.variables["LD_LIBRARY_PATH"] = str(EMULATOR)

    def emulate(self, **settings):
        """`emulate(seed=3)` sets MESHWRIGHT_EMULATOR_SEED for the later runs."""
        for name, value in settings.items():
            self.variables[f"MESHWRIGHT_EMULATOR_{name.upper()}"] = str(value)
