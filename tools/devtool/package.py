"""Builds what the wheel holds, and has tools/packager pack it."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

from devtool.build import build, set_variable
from devtool.environment import activated, conda_environment
from devtool.host import ROOT, DevError, build_dir

OLDEST_PYTHON = (3, 11)


def usual_python() -> str:
    """The version that runs this script, which is likely to be the one that installs the wheel."""
    return "{}.{}".format(*max(sys.version_info[:2], OLDEST_PYTHON))


def packing_environment(python: str) -> Path:
    # The ABI's pin keeps a free-threaded build out.
    abi = f"python_abi={python}=*_cp{python.replace('.', '')}"
    return conda_environment("package", f"python={python}", abi)


def build_wheel(folder: Path, python: str) -> Path:
    """Writes a wheel for that version of CPython into `folder`."""
    version = re.fullmatch(r"(\d+)\.(\d+)", python)
    if not version or tuple(map(int, version.groups())) < OLDEST_PYTHON:
        raise DevError(f"cannot make a wheel for Python '{python}'; use 3.11, 3.12 or a later one")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DevError(f"{error}; name a folder that you can write") from error
    packer = packing_environment(python)
    headers = Path("include") / f"python{python}"
    is_usual = (conda_environment("build") / headers / "Python.h").exists()
    set_variable("MESHWRIGHT_WHEEL_PYTHON_HEADERS", "" if is_usual else str(packer / headers))
    toolchain = build(["wheel"])

    command = ["python", "-m", "packager", str(build_dir()), str(toolchain), str(folder.resolve())]
    variables = {**activated(packer), "PYTHONPATH": str(ROOT / "tools")}
    result = subprocess.run(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True, check=False
    )
    if result.returncode != 0:
        raise DevError("the wheel could not be packed; the messages are above")
    return folder / result.stdout.strip()
