import numpy as np

from fuzz import ROOT

NEXT_FILE = b"\n=== next file ===\n"


def seeds():
    found = {}
    for program in sorted((ROOT / "tests/e2e/paddle_files").glob("*/*")):
        if program.suffix not in (".json", ".pdmodel"):
            continue
        info = program.with_suffix(".pdiparams.info")
        sample = np.load(program.with_suffix(".npz"))["data/x"].shape[1:]
        files = (
            program.read_bytes(),
            program.with_suffix(".pdiparams").read_bytes(),
            info.read_bytes() if info.exists() else b"",
            f'input {{ name: "x" shape: {[6, *sample]} }}'.encode(),
        )
        found[program.name] = NEXT_FILE.join(files)
    return found
