import re
import subprocess
import tempfile
from pathlib import Path

from fuzz import FOLDER, PROGRAMS, ROOT

PLANS = {
    "zero": 'mesh: "dp=2" shard { match: "x" spec: "dp" } zero { axis: "dp" stage: 3 } '
    'precision: "bf16"',
    "stages": 'mesh: "pp=2" pipeline { axis: "pp" micro_batches: 2 }',
}


def compiled(folder, name, plan):
    """examples/mlp.mlir, with that plan in place of its own marks."""
    text = (ROOT / "examples/mlp.mlir").read_text()
    (folder / "model.mlir").write_text(re.sub(r"#mesh = .*|\{dist\.sharding.*?\}", "", text))
    (folder / "plan.txtpb").write_text(plan)
    command = [PROGRAMS.parent / "bin/dist-compile", "model.mlir", "--plan", "plan.txtpb"]
    subprocess.run([*command, "-o", name], cwd=folder, check=True, capture_output=True)
    return (folder / name).read_bytes()


def seeds():
    stored = sorted((ROOT / "tests/runtime/data").glob("v*/program"))
    found = {file.parent.name: file.read_bytes() for file in stored}
    with tempfile.TemporaryDirectory() as folder:
        found |= {name: compiled(Path(folder), name, plan) for name, plan in PLANS.items()}
    return found | {"text": (FOLDER / "seeds/program.txtpb").read_bytes()}
