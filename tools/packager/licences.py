"""Copies the licences of the conda-forge packages whose code the wheel holds."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

# Static archives and headers, which leave no trace among the shared libraries.
COMPILED_IN = ("lld", "llvmdev", "mlir", "nanobind", "nlohmann_json")


def _texts(package: dict[str, Any], toolchain: Path) -> dict[Path, Path]:
    """The package's licence files, by their names in the wheel."""
    folder = Path(package["extracted_package_dir"]) / "info" / "licenses"
    texts = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    installed = [Path(name) for name in package["files"] if name.startswith("share/licenses/")]
    return texts | {Path(path.name): toolchain / path for path in installed}


def copy_licences(borrowed: list[Path], toolchain: Path, folder: Path) -> None:
    packages = [json.loads(path.read_bytes()) for path in toolchain.glob("conda-meta/*.json")]
    files = {str(path.relative_to(toolchain)) for path in borrowed}
    (linker,) = (package for package in packages if package["name"].startswith("ld_impl_"))
    lines = [
        "This wheel holds code of these packages of conda-forge, which also has their sources."
    ]
    for package in sorted(packages, key=lambda package: package["name"]):
        name = package["name"]
        if name not in COMPILED_IN and files.isdisjoint(package["files"]):
            continue
        texts = _texts(package, toolchain)
        # GCC's libraries come with only their exception to the licence that binutils has too.
        if package["license"].startswith("GPL-3.0"):
            texts[Path("COPYING3")] = Path(
                linker["extracted_package_dir"], "info/licenses/COPYING3"
            )
        if not texts or not all(path.exists() for path in texts.values()):
            sys.exit(
                f"the licence of {name} has gone from the package cache; "
                f"delete {toolchain}, so that it is installed again"
            )
        for relative, source in texts.items():
            (folder / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name / relative)
        lines.append(f"{name} {package['version']} ({package['build']}): {package['license']}")
    (folder / "README").write_text("\n".join([*lines, ""]))
