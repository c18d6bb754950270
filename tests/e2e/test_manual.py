"""The manual's examples, word for word. Those in Python alone are run in tests/python/."""

import json
import re
import runpy
import shlex

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import manual
import oracle
import readme
from harness import ROOT, Workspace
from state_models import assert_same_bits, saved_step, stack, stack_data, stack_plan, whole_state
from test_launchers import mpirun

TUTORIAL = "docs/tutorial.md"
LAST_COMMAND = manual.examples(TUTORIAL, "sh")[-1]
PRINTED_LOSS = re.compile(r"^\w+: step (\d+)  loss (\S+)$", re.MULTILINE)


def losses_in(path):
    return [json.loads(line)["loss"] for line in path.read_text().splitlines()]


def test_the_readmes_python_example(workspace):
    script = workspace.write("example", ".py", readme.python_example())
    losses = [float(word) for word in manual.shell(workspace, f"python {script.name}").split()]
    oracle.assert_losses_match(losses, readme.losses_in_pytorch(workspace))


@pytest.mark.full
def test_the_readmes_commands(workspace):
    manual.follow("README.md", workspace)
    readme.assert_commands_trained(workspace)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Its folder, what it prints, and PyTorch's run. The last command, a second export, is left."""
    workspace = Workspace(tmp_path_factory.mktemp("tutorial"))

    def run(workspace, commands):
        return "" if commands == LAST_COMMAND else manual.shell(workspace, commands)

    printed = manual.follow(TUTORIAL, workspace, run)
    with torch.random.fork_rng():
        given = runpy.run_path(workspace.folder / "model.py")
    xs, ys = (np.split(given[name].numpy(), 100) for name in "xy")
    batches = [{"x": x, "y": y} for x, y in zip(xs, ys, strict=True)]
    reference = oracle.train(given["model"], batches, oracle.Optimizer("adamw", lr=3e-3))
    return workspace, printed, reference


def assert_shows_losses(text, steps, reference):
    shown = PRINTED_LOSS.findall(text)
    assert [int(step) for step, _ in shown] == steps
    expected = [reference.losses[step - 1] for step in steps]
    np.testing.assert_allclose([float(loss) for _, loss in shown], expected, rtol=1e-4)


def test_each_plan_of_the_tutorial_trains_as_pytorch_does(tutorial):
    workspace, _, reference = tutorial
    folder = workspace.folder
    for plan in ("one", "dp", "tp", "pp", "auto"):
        oracle.assert_losses_match(losses_in(folder / f"{plan}.jsonl"), reference.losses[:20])
    oracle.assert_losses_match(losses_in(folder / "resumed.jsonl"), reference.losses[50:])
    trained = oracle.Run([], {}, load_file(folder / "trained.safetensors"))
    oracle.assert_parameters_match(trained, reference)


def test_the_tutorial_prints_what_it_says(tutorial):
    workspace, printed, reference = tutorial
    for text in (printed, (ROOT / TUTORIAL).read_text()):
        assert_shows_losses(text, [20, 100], reference)
        assert "\n[3, 6, 9, 12, 15, 18]\n" in text
    assert "is [(3, 64:tp), _]" in printed
    assert "model.py" in (workspace.folder / "report.html").read_text()


@pytest.mark.full
def test_the_tutorials_trainer(tutorial):
    workspace, _, reference = tutorial
    assert_shows_losses(manual.shell(workspace, LAST_COMMAND), [20], reference)


@pytest.fixture
def reader(workspace):
    """A folder with the files that the guides' commands name."""
    model = workspace.write("model", ".mlir", stack(1, 4, 8, 4))
    for name, mesh in (("gpt", "dp=4"), ("wider", "dp=2, tp=3")):
        workspace.compile(model, stack_plan(mesh)).rename(workspace.folder / f"{name}.program")
    for name in ("tokens", "train", "valid"):
        workspace.write_tensors(stack_data(4, 4)).rename(workspace.folder / f"{name}.safetensors")
    return workspace


def test_the_checkpoint_guides_commands(reader):
    manual.follow("docs/checkpoints.md", reader)
    assert saved_step(reader.folder / "ckpt") == 2000
    merged = load_file(reader.folder / "gpt.safetensors")
    assert merged.keys() == {"head", "embedding", "blocks.0.up", "blocks.0.down"}
    assert merged["blocks.0.up"].shape == (8, 4)


def test_the_commands_of_the_guide_to_running(reader):
    commands = "".join(manual.examples("docs/running.md", "sh")).splitlines()
    manual.shell(reader, "\n".join(line for line in commands if line.startswith("dist-")))
    assert len(losses_in(reader.folder / "run.jsonl")) == 100
    assert saved_step(reader.folder / "ckpt") == 200
    assert len(list((reader.folder / "runs" / "first").iterdir())) == 1


def test_the_cluster_guides_mpirun_gives_the_bits_of_one_process(reader):
    """The other launchers there need Slurm or GPUs; test_launchers.py stands in for those."""
    command = manual.examples("docs/clusters.md", "sh")[0].splitlines()[0] + " --threads 1"
    launcher = shlex.join(map(str, mpirun(4)[:2]))
    # The tests' own script for mpirun gives that option, which may not come twice.
    arguments = command.removeprefix("mpirun ").replace("--bind-to none ", "")
    manual.shell(reader, f"{launcher} {arguments} --save launched")
    manual.shell(reader, f"{command[command.index('dist-run') :]} --save threads")
    assert saved_step(reader.folder / "launched") == 100
    assert_same_bits(whole_state(reader, "launched"), whole_state(reader, "threads"))


def test_the_derivative_guides_examples(workspace):
    script = manual.script_of("docs/derivatives.md")
    assert "assert" in script
    manual.shell(workspace, f"python {workspace.write('guide', '.py', script).name}")
    (workspace.folder / "model.mlir").write_text("""func.func @main() {
        %x = nn.input "x" : tensor<f32>
        %y = nn.sin %x : tensor<f32>
        %ones = nn.fill 1.0 : tensor<f32>
        %slope = nn.grad %y seed %ones : tensor<f32> wrt %x : tensor<f32>
        nn.output "slope" %slope : tensor<f32>
        return }""")
    derived = manual.follow("docs/derivatives.md", workspace)
    assert "nn.cos" in derived
    assert "nn.grad" not in derived
