"""Usage: python -m packager BUILD TOOLCHAIN FOLDER.  Writes the wheel, and prints its name."""

import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from packager.libraries import Bundle
from packager.licences import copy_licences
from packager.metadata import PROJECT, ROOT, release, write_metadata


def _copy_code(build: Path, toolchain: Path, tree: Path) -> Bundle:
    # The tools are a package of their own, so that starting one does not import NumPy.
    package, tools = tree / "meshwright", tree / "meshwright_tools"
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "frontend" / "python" / "meshwright", package, ignore=caches)
    bundle = Bundle(tools / "lib", toolchain)
    bundle.add(build / "wheel" / "libmeshwright.so", tools / "lib" / "libmeshwright.so")
    extension = f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    bundle.add(build / "wheel" / "_native.so", package / extension)
    for name in PROJECT["scripts"]:
        # The runtime's tools are not linked again, and stay free of the compiler.
        relinked = build / "wheel" / f"wheel_{name}"
        bundle.add(relinked if relinked.exists() else build / "bin" / name, tools / "bin" / name)
    if (plugin := build / "lib" / "libmeshwright_mpi.so").exists():
        bundle.add(plugin, tools / "lib" / plugin.name)
    shutil.copyfile(Path(__file__).with_name("launcher.py"), tools / "__init__.py")
    return bundle


def pack(build: Path, toolchain: Path, folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "tree"
        bundle = _copy_code(build, toolchain, tree)
        python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
        system = "manylinux_{}_{}".format(*bundle.oldest_glibc())
        tag = f"{python}-{python}-{system}_{platform.machine()}"
        information = tree / f"{release()}.dist-info"
        write_metadata(information, tag)
        copy_licences(bundle.borrowed, toolchain, information / "licenses")
        command = [sys.executable, "-m", "wheel", "pack", str(tree), "--dest-dir", scratch]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        (wheel,) = Path(scratch).glob("*.whl")
        shutil.move(wheel, folder / wheel.name)
    return wheel.name


if __name__ == "__main__":
    print(pack(*map(Path, sys.argv[1:])))
