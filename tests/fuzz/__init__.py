"""Fuzzes the readers of users' files. Each has a file in readers/ and its seeds in seeds/."""

import importlib
import os
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
PROGRAMS = Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build") / "fuzz"
READERS = sorted(source.stem for source in (FOLDER / "readers").glob("*.cc"))


def write_seeds(reader, folder):
    """Writes inputs that the reader accepts, and returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    seeds = importlib.import_module(f"fuzz.seeds.{reader}").seeds()
    for name, content in seeds.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in seeds]
