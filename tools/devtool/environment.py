"""Creates the conda-forge environments outside the checkout, keyed by their contents."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SPECS = ROOT / "tools" / "env"


def cache_dir() -> Path:
    override = os.environ.get("MESHWRIGHT_CACHE")
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(override).resolve() if override else base / "meshwright"
    path.mkdir(parents=True, exist_ok=True)
    return path


def _entries(spec: Path) -> list[str]:
    """The packages of a requirements file, or of an environment file's one list."""
    lines = [line.strip() for line in spec.read_text().splitlines()]
    if spec.suffix == ".yml":
        return [line[2:] for line in lines if line.startswith("- ")]
    return [line for line in lines if line and not line.startswith("#")]


def _digest(spec: Path) -> str:
    return hashlib.sha256("\n".join(_entries(spec)).encode()).hexdigest()[:12]


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    with open(cache_dir() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _solve_with_rattler(spec: Path, prefix: Path) -> None:
    site = cache_dir() / "rattler"
    if not (site / "rattler").is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(site)]
        if subprocess.run([*pip, "py-rattler"], check=False).returncode != 0:
            sys.exit("tools/dev: pip could not install py-rattler; put micromamba on PATH instead")
    script = Path(__file__).with_name("rattler_install.py")
    subprocess.run(
        [sys.executable, str(script), str(prefix), str(cache_dir() / "packages"), *_entries(spec)],
        env={**os.environ, "PYTHONPATH": str(site)},
        check=True,
    )


def _solve(spec: Path, prefix: Path) -> None:
    for tool in ("micromamba", "mamba", "conda"):
        if shutil.which(tool):
            channel = ["--override-channels", "--channel", "conda-forge"]
            subprocess.run(
                [tool, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
                + _entries(spec),
                env={"MAMBA_ROOT_PREFIX": str(cache_dir() / "mamba"), **os.environ},
                check=True,
            )
            return
    _solve_with_rattler(spec, prefix)


def conda_environment(name: str) -> Path:
    """Returns the prefix of tools/env/NAME.yml, creating it on first use."""
    spec = SPECS / f"{name}.yml"
    prefix = cache_dir() / f"{name}-{_digest(spec)}"
    complete = prefix / ".complete"
    with _exclusive():
        if not complete.exists():
            print(f"Creating the {name} environment in {prefix}", flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            _solve(spec, prefix)
            complete.touch()
    return prefix


def add_python_packages(prefix: Path, name: str) -> None:
    """Installs tools/env/NAME.txt from PyPI into the environment, once."""
    spec = SPECS / f"{name}.txt"
    complete = prefix / f".pip-{name}-{_digest(spec)}"
    with _exclusive():
        if not complete.exists():
            print(f"Installing {', '.join(_entries(spec))}", flush=True)
            pip = [str(prefix / "bin" / "python"), "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, "--root-user-action=ignore", "-r", str(spec)], check=True)
            complete.touch()


def activated(prefix: Path) -> dict[str, str]:
    """The variables under which the environment's programs run."""
    return {
        **os.environ,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONNOUSERSITE": "1",
        "CCACHE_DIR": str(cache_dir() / "ccache"),
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    }
