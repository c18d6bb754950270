"""Creates the conda-forge environments outside the checkout, keyed by their contents."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from devtool.host import ROOT, DevError, build_dir, cache_dir
from devtool.rattler_bootstrap import rattler_site

SPECS = ROOT / "tools" / "env"


def _entries(spec: Path) -> list[str]:
    """The packages of a requirements file, or of an environment file's one list."""
    lines = [line.strip() for line in spec.read_text().splitlines()]
    if spec.suffix == ".yml":
        return [line[2:] for line in lines if line.startswith("- ")]
    return [line for line in lines if line and not line.startswith("#")]


def _digest(spec: Path, *more: str) -> str:
    return hashlib.sha256("\n".join([*_entries(spec), *more]).encode()).hexdigest()[:12]


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    with open(cache_dir() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _solve(spec: Path, prefix: Path, *more: str) -> None:
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if tool:
        command = [tool, "create", "--yes", "--quiet", "--prefix", str(prefix)]
        command += ["--override-channels", "--channel", "conda-forge"]
        variables = {"MAMBA_ROOT_PREFIX": str(cache_dir() / "mamba"), **os.environ}
    else:
        script = Path(__file__).with_name("rattler_install.py")
        command = [sys.executable, str(script), str(prefix), str(cache_dir() / "packages")]
        variables = {**os.environ, "PYTHONPATH": str(rattler_site())}
    # In NAME=VERSION=BUILD, micromamba takes the version as a prefix and rattler takes it exactly.
    command += [re.sub(r"=([\d.]+)=", r"=\1.*=", entry) for entry in [*_entries(spec), *more]]
    if subprocess.run(command, env=variables, check=False).returncode != 0:
        raise DevError(
            f"{tool or 'py-rattler'} could not create the environment of {spec}; check that "
            f"conda-forge can be reached and that {cache_dir()} has 10 GB free"
        )


def conda_environment(name: str, *more: str) -> Path:
    """Returns the prefix of tools/env/NAME.yml and `more` packages, creating it on first use."""
    spec = SPECS / f"{name}.yml"
    prefix = cache_dir() / f"{name}-{_digest(spec, *more)}"
    complete = prefix / ".complete"
    with _exclusive():
        if not complete.exists():
            print(f"Creating the {name} environment in {prefix}", flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            _solve(spec, prefix, *more)
            complete.touch()
    # An environment works only under the path at which it was made, so a link to one is followed.
    return prefix.resolve()


def add_python_packages(prefix: Path, name: str, apart: bool = False) -> None:
    """Installs tools/env/NAME.txt from PyPI into the environment, once.

    With `apart` the packages go to its folder apart/NAME, where they replace none of its own.
    """
    spec = SPECS / f"{name}.txt"
    complete = prefix / f".pip-{name}-{_digest(spec)}"
    with _exclusive():
        if not complete.exists():
            print(f"Installing {', '.join(_entries(spec))}", flush=True)
            pip = [str(prefix / "bin" / "python"), "-m", "pip", "install", "--quiet"]
            pip += ["--no-user", "--root-user-action=ignore", "-r", str(spec)]
            if apart:
                pip += ["--upgrade", "--target", str(prefix / "apart" / name)]
            if subprocess.run(pip, env=activated(prefix), check=False).returncode != 0:
                raise DevError(f"pip could not install {spec}; check that PyPI can be reached")
            complete.touch()


def activated(prefix: Path) -> dict[str, str]:
    """The variables under which the environment's programs run."""
    foreign = ("PYTHONHOME", "PYTHONPATH", "PIP_REQUIRE_VIRTUALENV")
    return {
        **{name: value for name, value in os.environ.items() if name not in foreign},
        "MESHWRIGHT_BUILD": str(build_dir()),
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONNOUSERSITE": "1",
        "CCACHE_DIR": str(cache_dir() / "ccache"),
        # With a base folder, ccache would hand one build folder's precompiled header to another,
        # and clang refuses that header once the first folder is gone.
        "CCACHE_BASEDIR": "",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    }
