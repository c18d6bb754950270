"""The folder of `tools/dev gpu-check` works on its own, and its verdicts can be trusted."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from safetensors.numpy import load_file, save_file

from harness import ROOT, TOOLS, GpuWorkspace

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = GpuWorkspace(tmp_path_factory.mktemp("packed")).folder
    paths = os.pathsep.join(
        str(ROOT / name) for name in ("examples", "tools", "tests", "tests/e2e")
    )
    command = [sys.executable, "-m", "gpu_check.pack", folder]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, check=True)
    return folder


@pytest.fixture
def copy(gpu, packed):
    return shutil.copytree(packed, gpu.folder / "copy")


def check(gpu, folder, *arguments, python_flags=()):
    """Returns the status and the report."""
    command = [sys.executable, *python_flags, folder / "check.py", "--toy", *arguments]
    status = subprocess.run(command, cwd=gpu.folder, env=gpu.variables, check=False).returncode
    return status, (gpu.folder / "gpu-check-report.txt").read_text()


def test_passes_on_one_emulated_gpu(gpu, copy):
    gpu.emulate(gpus=1)
    status, report = check(gpu, copy)
    assert status == 0, report
    for text in ("conformance", "2 ranks on one GPU", "eager PyTorch", " 0 failed"):
        assert text in report
    assert re.search(r"ok +benchmark-gpt2-toy .*torch\.compile.*goal 1x", report)
    assert re.search(r"ok +benchmark-pinn-toy .*eager PyTorch.*goal 3x", report)
    assert re.search(r"ok +gpt-tall-sgd-bf16", report)


def test_passes_on_several_gpus_with_only_the_standard_library(gpu, copy):
    status, report = check(gpu, copy, "conformance", "dp2-tp2", "tiny", python_flags=["-S"])
    assert status == 0, report
    assert "PyTorch is not installed" in report
    assert "on one GPU" not in report


def test_carries_on_past_failures(gpu, copy):
    path = copy / "cases" / "tiny-sgd" / "expected"
    expected = load_file(path)
    expected["parameter layers.7.bias"][0] += 1e-3
    save_file(expected, path)
    (copy / "cases" / "rows-f32" / "program.gz").write_bytes(gzip.compress(b"damaged"))
    status, report = check(gpu, copy, "rows-f32", "tiny-sgd", "bad-index")
    assert status == 1
    assert re.findall(r"^FAILED (\S+)", report, re.MULTILINE) == ["rows-f32", "tiny-sgd"]
    assert "parameter layers.7.bias is off by 0.001" in report
    assert "2 passed, 2 failed" in report


def test_needs_no_library_of_the_build(gpu, packed):
    assert sum(path.stat().st_size for path in packed.rglob("*")) < 40e6
    with tarfile.open(packed / "runtime.tar.gz") as archive:
        archive.extractall(gpu.folder, filter="data")
    variables = {"LD_LIBRARY_PATH": str(gpu.folder / "lib")}
    for program in (gpu.folder / "bin").iterdir():
        listing = subprocess.check_output([shutil.which("ldd"), program], env=variables, text=True)
        for text in ("not found", os.path.realpath(sys.prefix), str(TOOLS.parent)):
            assert text not in listing
