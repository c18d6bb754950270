"""Configures lit, which provides `config`, for the IR tests of tests/dialects and tests/passes."""

import os
import sys
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
build = Path(os.environ.get("MESHWRIGHT_BUILD") or tests.parent / "build").resolve()
# conda-forge keeps FileCheck, not and split-file here. Other installations have them on PATH.
llvm_tools = Path(sys.prefix) / "libexec" / "llvm"

config.name = "Meshwright"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "e2e", "runtime"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "tests" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(llvm_tools), config.environment["PATH"]]
)
config.environment["MESHWRIGHT_CLUSTER"] = str(Path(__file__).resolve().parent / "two_cores.txtpb")
