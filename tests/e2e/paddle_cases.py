"""Models that Paddle has saved and trained, and what it means to match its results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import oracle
from harness import TIMEOUT_SECONDS

HERE = Path(__file__).parent
STORED = HERE / "paddle_files"
STEPS, BATCH = 3, 6
PACKAGES = {"v2": "paddle2", "v3": "paddle"}
SUFFIXES = {"v2": ".pdmodel", "v3": ".json"}


def paddle_op(kind, operands, result, sizes=(), **settings):
    dense = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(sizes)]}
    return {
        "#": kind,
        "I": [{"%": operand} for operand in operands],
        "O": [{"%": result, "TT": dense}],
        "A": [{"N": name, "AT": {"D": value}} for name, value in settings.items()],
    }


def paddle_model(*ops, shape=(4,)):
    last = ops[-1]["O"][0]["%"]
    first = paddle_op("1.data", [], 1, shape, name="x")
    block = {"ops": [first, *ops, paddle_op("1.fetch", [last], last + 1, name="y")]}
    return json.dumps({"base_code": {}, "program": {"regions": [{"blocks": [block]}]}})


class PaddleCase:
    def __init__(self, folder, name):
        self.prefix = Path(folder) / name
        with np.load(f"{self.prefix}.npz") as file:
            self.results = dict(file)
        self.data = self.group("data")

    def group(self, name):
        pairs = ((key.partition("/"), value) for key, value in self.results.items())
        return {rest: value for (first, _, rest), value in pairs if first == name}

    def inputs(self):
        return f'input {{ name: "x" shape: {[BATCH, *self.data["x"].shape[1:]]} }}\n'

    def plan(self, layout=""):
        return f"{layout}\n{self.inputs()}optimizer {{ sgd {{ lr: {self.results['rate']} }} }}\n"

    def train(self, workspace, layout="", model=None):
        program = workspace.compile(model or self.prefix, self.plan(layout))
        return workspace.train(program, self.data, steps=STEPS)

    def assert_matches(self, run):
        faults = self.faults(run)
        assert not faults, "\n".join(faults)
        oracle.assert_losses_match(run.losses, self.results["losses"])
        oracle.assert_close(prediction_of(run), self.results["prediction"], "the prediction")

    def faults(self, run):
        """Compares each update, of batch norm's statistics too."""
        initial, faults = self.group("initial"), []
        for name, trained in self.group("trained").items():
            # The files leave out a layer that is never called.
            ours = run.parameters.get(name, initial[name]).astype(np.float64)
            error, update = (np.linalg.norm(trained - other) for other in (ours, initial[name]))
            # Where the true gradient is zero, there is each step's rounding.
            rounding = STEPS * np.finfo(np.float32).eps * max(np.linalg.norm(trained), 0.1)
            if not error <= oracle.UPDATE_TOLERANCE * update + rounding:
                faults.append(f"the update of {name}, of {update:.3g}, is off by {error:.3g}")
        return faults


def prediction_of(run):
    return run.outputs[max(run.outputs)]


def stored(version, name):
    return PaddleCase(STORED / version, name)


def save_with_paddle(version, folder, name):
    packages = Path(sys.prefix) / "apart" / PACKAGES[version]
    assert packages.exists(), "PaddlePaddle is not installed; run `tools/dev test --full`"
    subprocess.run(
        [sys.executable, HERE / "paddle_side" / "models.py", folder, name],
        env={**os.environ, "PYTHONPATH": str(packages), "HOME": str(folder)},
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    return PaddleCase(folder, name)
