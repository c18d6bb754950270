"""What the tests of the Python package share."""

import inspect
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from harness import ROOT, TIMEOUT_SECONDS, TOOLS
from harness import full as full

PAIR = mw.ProcessMesh([0, 1], ["x"])


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_all_close(actual, expected, tolerance=1e-10):
    """For dictionaries of arrays, whose types must agree too."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        array = wanted.detach().numpy() if torch.is_tensor(wanted) else np.asarray(wanted)
        assert np.asarray(actual[name]).dtype == array.dtype, name
        np.testing.assert_allclose(
            actual[name], array, tolerance, tolerance, err_msg=name, strict=True
        )


def trained(trainer, batches):
    """The run of a trainer, in the form that the oracle judges."""
    metrics = []
    for batch in batches:
        loss = trainer.train_batch(*batch.values())
        metrics.append(trainer.metrics)
    return oracle.Run(metrics, {"loss": loss}, trainer.state_dict())


def marked_lines(function):
    """The lines of `function` that end in "# here", as messages name them."""
    lines, first = inspect.getsourcelines(function)
    numbers = [first + n for n, line in enumerate(lines) if line.rstrip().endswith("# here")]
    return [f"{inspect.getsourcefile(function)}:{number}" for number in numbers]


def python_command(script, processes=None):
    command = [sys.executable, str(script)]
    if processes is None:
        return command
    if not (TOOLS.parent / "lib" / "libmeshwright_mpi.so").exists():
        pytest.skip("the project was built without MPI")
    launcher = [ROOT / "tests/runtime/support/mpirun.sh", shutil.which("mpirun")]
    return [*map(str, launcher), "-n", str(processes), *command]


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(TOOLS.parent / "python"), **variables}


def run_script(workspace, text, *arguments, processes=None):
    script = workspace.write("script", ".py", textwrap.dedent(text))
    return subprocess.run(
        [*python_command(script, processes), *map(str, arguments)],
        cwd=workspace.folder,
        env=environment(**workspace.variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def paddles(folder, case, arrays):
    """The results of that case of paddle_peer.py."""
    packages = Path(sys.prefix) / "apart" / "paddle"
    assert packages.exists(), "PaddlePaddle is not installed; run `tools/dev test --full`"
    np.savez(folder / "given.npz", **arrays)
    script = Path(__file__).with_name("paddle_peer.py")
    subprocess.run(
        [sys.executable, script, case, folder / "given.npz", folder / "results.npy"],
        env={**os.environ, "PYTHONPATH": str(packages), "HOME": str(folder)},
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    return np.load(folder / "results.npy")
