"""Scripts as users start them: alone, under mpirun, and with Ctrl-C."""

import json
import re
import signal
import subprocess
import time

import numpy as np
import pytest

from harness import ROOT, TIMEOUT_SECONDS
from manual import examples, script_of
from support import environment, full, python_command, run_script

TRAINING = """
    import json, sys
    import numpy as np
    import meshwright as mw

    class Squares:
        read = []
        def __len__(self):
            return 7
        def __getitem__(self, row):
            self.read.append(row)
            return np.float32([row, row**2]) / 9, np.float32([row % 3])

    mesh = mw.ProcessMesh("dp=2")
    net = mw.nn.Sequential(mw.nn.Linear(2, 5), mw.nn.Tanh(), mw.nn.Linear(5, 1))
    net[0].weight = mw.shard_tensor(net[0].weight, mesh, [mw.Shard(0)])
    # The first process's values count.
    net[2].bias.set_value(np.float32([mw.get_rank()]))
    step = lambda x, y: ((net(x) - y).square().mean(), net(x))
    trainer = mw.Trainer(step, mw.optim.Adam(lr=0.1), target=sys.argv[1])
    results = []
    for batch in mw.shard_dataloader(mw.DataLoader(Squares(), 4), mesh, "dp"):
        results += trainer.train_batch(*batch)
    trainer.save("checkpoint")
    results.append(trainer.train_steps(*batch, steps=3))
    trainer.load("checkpoint")
    results += [trainer.eval_batch(*batch)[0], *trainer.state_dict().values()]
    assert "torch" not in sys.modules
    with open(f"{mw.get_rank()}-of-{mw.get_world_size()}.json", "w") as file:
        json.dump([Squares.read, np.concatenate(results, axis=None).tolist()], file)
"""


@pytest.mark.parametrize("kind", ["workspace", full("gpu")])
def test_a_script_runs_unchanged_under_mpirun(request, kind):
    workspace = request.getfixturevalue(kind)
    for processes in (None, 2):
        target = "cuda" if kind == "gpu" else "cpu"
        result = run_script(workspace, TRAINING, target, processes=processes)
        assert result.returncode == 0, result.stderr
    alone, first, second = (
        json.loads((workspace.folder / f"{name}.json").read_text())
        for name in ("0-of-1", "0-of-2", "1-of-2")
    )
    assert (alone[0], first[0], second[0]) == (list(range(7)), [0, 1, 4, 5], [2, 3, 6])
    assert first[1] == second[1]
    np.testing.assert_allclose(first[1], alone[1], 1e-5)


@pytest.mark.parametrize(
    ("mistake", "processes", "mention"),
    [
        ("trainer.state_dict()", 2, "make the same calls in every process"),
        full("sys.exit(0)", 2, "make the same calls in every process"),
        full("1 / 0", 2, "ZeroDivisionError"),
        full("pass", 3, "the program has 2 ranks, and mpirun started 3"),
    ],
)
def test_processes_that_part_ways_end_with_a_message(workspace, mistake, processes, mention):
    script = f"""
        import sys
        import numpy as np
        import meshwright as mw

        trainer = mw.Trainer(mw.nn.Linear(2, 1), mw.optim.SGD())
        x = mw.shard_tensor(np.ones((2, 2), "float32"), mw.ProcessMesh("dp=2"), "dp")
        trainer.train_batch(x)
        if mw.get_rank() == 1:
            {mistake}
        trainer.train_batch(x)
    """
    result = run_script(workspace, script, processes=processes)
    assert result.returncode != 0
    assert mention in result.stderr


def test_ctrl_c_leaves_the_state_after_a_whole_step(workspace):
    script = """
import numpy as np
import meshwright as mw

count = mw.shard_tensor(mw.Parameter(np.zeros(2)), mw.ProcessMesh("x=2"), "x")
trainer = mw.Trainer(lambda: -count.sum(), mw.optim.SGD(lr=1))
trainer.train_batch()
try:
    print(flush=True)
    trainer.train_steps(steps=10**12)
except KeyboardInterrupt:
    trainer.train_batch()
    print(trainer.steps, *count.numpy())
"""
    command = python_command(workspace.write("script", ".py", script))
    with subprocess.Popen(
        command,
        env=environment(),
        stdout=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on that it ignores the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            steps, *counts = map(float, process.communicate(timeout=30)[0].split())
        finally:
            process.kill()
    assert counts == [steps, steps]
    assert steps > 2


@pytest.mark.full
@pytest.mark.parametrize("processes", [None, 2])
def test_the_poisson_example_is_within_one_percent(processes):
    command = python_command(ROOT / "examples" / "poisson.py", processes)
    output = subprocess.check_output(command, env=environment(), text=True, timeout=TIMEOUT_SECONDS)
    (error,) = re.findall(r"error against the exact solution: ([\d.]+)%", output)
    assert float(error) < 1


def test_the_sharding_guides_examples_run(workspace):
    script = script_of("docs/sharding.md")
    assert script.count("assert") >= 5
    result = run_script(workspace, script)
    assert result.returncode == 0, result.stderr
    assert not result.stderr


@pytest.mark.parametrize("needs_torch", [False, full(True)])
def test_the_guides_examples_run(workspace, needs_torch):
    """They make one script, and check themselves."""
    blocks = examples("docs/python.md")
    script = "\n".join(block for block in blocks if needs_torch or "torch" not in block)
    assert script.count("assert") >= 5
    result = run_script(workspace, script)
    assert result.returncode == 0, result.stderr
    assert not result.stderr
