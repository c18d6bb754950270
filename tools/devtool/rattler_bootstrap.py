"""Gets py-rattler for the system's Python, which may lack pip and is left untouched."""

from __future__ import annotations

import hashlib
import html
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

from devtool.host import DevError, cache_dir

RATTLER = "py-rattler>=0.13,<1"
# The last pip that runs on Python 3.8. A wheel of pip runs without being installed.
PIP_WHEEL = "pip-25.0.1-py3-none-any.whl"
PIP_SHA256 = "c46efd13b6aa8279f33f2864459c8ce587ea6a1a59ee20de055868d8f7688f7f"
REMEDY = "check the network, or put micromamba, mamba or conda on PATH"


def _pip_wheel() -> Path:
    """The one that comes with Python, or else one from the user's package index."""
    bundled = sorted(Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"))
    if bundled:
        return bundled[-1]
    index = os.environ.get("PIP_INDEX_URL")
    if not index:
        raise DevError(
            "this Python has no pip; set PIP_INDEX_URL to your package index, "
            "or put micromamba, mamba or conda on PATH"
        )
    try:
        with urllib.request.urlopen(f"{index.rstrip('/')}/pip/", timeout=120) as page:
            link = re.search(f'href="([^"]*{re.escape(PIP_WHEEL)})[#"]', page.read().decode())
            if not link:
                raise DevError(f"the package index does not list {PIP_WHEEL}; {REMEDY}")
            address = urllib.parse.urljoin(page.url, html.unescape(link[1]))
        with urllib.request.urlopen(address, timeout=120) as response:
            content = response.read()
    except OSError as error:
        raise DevError(f"cannot download {PIP_WHEEL}: {error}; {REMEDY}") from error
    if hashlib.sha256(content).hexdigest() != PIP_SHA256:
        raise DevError(f"the downloaded {PIP_WHEEL} has the wrong checksum; {REMEDY}")
    wheel = cache_dir() / PIP_WHEEL
    wheel.write_bytes(content)
    return wheel


def rattler_site() -> Path:
    """A folder from which this interpreter can import rattler."""
    site = cache_dir() / f"rattler-{sys.implementation.cache_tag}"
    if site.is_dir():
        return site
    partial = site.with_name(f"{site.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    pip = ["-m", "pip"] if importlib.util.find_spec("pip") else [str(_pip_wheel() / "pip")]
    # With --target, pip also runs where the system's packages are externally managed.
    install = ["install", "--quiet", "--no-user", "--only-binary=:all:", "--target", str(partial)]
    variables = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_ROOT_USER_ACTION": "ignore"}
    command = [sys.executable, *pip, *install, RATTLER]
    if subprocess.run(command, env=variables, check=False).returncode != 0:
        raise DevError(f"pip could not install py-rattler; {REMEDY}")
    partial.rename(site)
    return site
