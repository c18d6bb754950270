"""Programs for another processor than the one that compiles them."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import TOOLS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86's")

# By the x86-64 ABI, in the names of /proc/cpuinfo.
LEVELS = {
    "x86-64": set(),
    "x86-64-v2": {"sse4_2"},
    "x86-64-v3": {"avx2", "fma", "f16c"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
}
# Older processors have no instruction for the rounding or for either conversion.
MODEL = """
func.func @main() {
  %x = nn.input "x" : tensor<100xf32>
  %half = nn.convert %x : tensor<100xf32> -> tensor<100xf16>
  %brain = nn.convert %x : tensor<100xf32> -> tensor<100xbf16>
  %a = nn.convert %half : tensor<100xf16> -> tensor<100xf32>
  %b = nn.convert %brain : tensor<100xbf16> -> tensor<100xf32>
  %low = nn.floor %x : tensor<100xf32>
  %sum = nn.add %a, %b : tensor<100xf32>
  %y = nn.mul %sum, %low : tensor<100xf32>
  nn.output "y" %y : tensor<100xf32>
  return
}
"""
X = np.arange(-50, 50, dtype=np.float32) / 4


def levels_of_this_machine():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [level for level, needed in LEVELS.items() if needed <= flags]


def compile_for(workspace, cpu):
    """The program, and its kernels' disassembly."""
    kernels = workspace.new_path("kernels")
    model = workspace.write("model", ".mlir", MODEL)
    program = workspace.compile(model, None, "--cpu", cpu, "--kernels", kernels)
    return program, subprocess.check_output(["llvm-objdump", "-d", kernels], text=True)


@pytest.mark.parametrize(
    ("cpu", "widest"), [("x86-64", "x"), ("x86-64-v2", "x"), ("x86-64-v3", "y"), ("x86-64-v4", "z")]
)
def test_a_level_runs_or_is_refused(workspace, cpu, widest):
    program, code = compile_for(workspace, cpu)
    assert max(re.findall(r"%([xyz])mm", code)) == widest
    assert bool(re.search("roundps|rndscale", code)) == (cpu != "x86-64")
    levels = levels_of_this_machine()
    if cpu in levels:
        y = workspace.run(program, {"x": X}).outputs["y"]
        np.testing.assert_array_equal(y, 2 * X * np.floor(X))
    else:
        data = workspace.write_tensors({"x": X})
        mentions = ["lacks", "avx", f"--cpu {levels[-1]}"]
        workspace.refused("dist-run", program, "--data", data, mentions=mentions)


def test_another_architecture_is_compiled_and_refused(workspace):
    program, code = compile_for(workspace, "aarch64")
    assert "elf64-littleaarch64" in code
    assert "frintm" in code
    mentions = ["aarch64", f"--cpu {levels_of_this_machine()[-1]}"]
    data = workspace.write_tensors({"x": X})
    workspace.refused("dist-run", program, "--data", data, mentions=mentions)


def test_a_cpu_that_cannot_apply_is_refused(workspace):
    model = workspace.write("model", ".mlir", MODEL)
    command = ["dist-compile", "-o", "program", "--cpu"]
    workspace.refused(*command, "z80", model, mentions=["'z80'", "x86-64-v3"])
    workspace.refused(*command, "x86-64", model, "--target", "cuda", mentions=["--cpu", "GPU"])
    passes = workspace.tool("dist-compile", "--list-passes").split()
    workspace.tool("dist-opt", model, *passes, "-o", "lowered.mlir")
    workspace.refused(*command, "x86-64", "lowered.mlir", mentions=["kernels already"])


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs QEMU's user-mode emulator")
def test_a_processor_without_sse41_is_told_so():
    def version(processor):
        command = ["qemu-x86_64", "-cpu", processor, TOOLS / "dist-run", "--version"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    refused = version("qemu64")
    assert refused.returncode == 1
    assert "lacks SSE4.1" in refused.stderr
    assert version("Nehalem").returncode == 0
