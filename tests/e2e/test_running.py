"""Data, evaluation and checkpoints."""

import numpy as np
import pytest

import oracle
from cases import OPTIMIZERS, STEPS

SGD = OPTIMIZERS["sgd"]
COSINE = OPTIMIZERS["cosine"]


@pytest.fixture
def tiny(workspace, exported):
    case = exported("tiny")
    return case, workspace.compile(case.onnx, case.plan("dp=2", SGD))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_data(workspace, tiny, reference, save):
    case, program = tiny
    path = workspace.folder / "data.npz"
    save(path, **case.data)
    oracle.assert_matches(workspace.train(program, path, steps=STEPS), reference("tiny", "sgd"))


def test_data_wraps_around(workspace, tiny):
    case, program = tiny
    three_batches = {name: value[: 3 * 8] for name, value in case.data.items()}
    run = workspace.train(program, three_batches, steps=7)
    batches = [case.batches[step % 3] for step in range(7)]
    oracle.assert_matches(run, oracle.train(case.module, batches, SGD))


def test_metrics_have_a_line_per_step(workspace, tiny):
    case, program = tiny
    metrics = workspace.run(program, case.data, steps=4).metrics
    assert [line["step"] - metrics[0]["step"] for line in metrics] == [0, 1, 2, 3]
    assert all(line["step_ms"] > 0 for line in metrics)


def test_eval_uses_the_loaded_weights_and_changes_none(workspace, exported):
    case = exported("gpt-even")
    program = workspace.compile(case.onnx, case.plan("dp=2, tp=2", SGD))
    trained = case.reference(SGD).parameters
    weights = {name: value.astype(np.float32) for name, value in trained.items()}
    flags = ("--eval", "--load", workspace.write_tensors(weights))

    run = workspace.run(program, case.data, *flags, steps=3)
    losses = [oracle.forward(case.module, batch, weights) for batch in case.batches[:3]]
    oracle.assert_losses_match(run.losses, losses)
    oracle.assert_close(run.outputs["loss"], losses[-1], "the output")


def test_resuming_equals_an_unbroken_run(workspace, exported):
    case = exported("gpt-uneven")
    program = workspace.compile(case.onnx, case.plan("dp=2, tp=2", COSINE))
    checkpoint = workspace.folder / "early"
    early = workspace.run(program, case.data, steps=4, save=checkpoint)
    resumed = workspace.train(program, case.data, "--load", checkpoint, steps=STEPS - 4)
    resumed.metrics[:0] = early.metrics
    oracle.assert_identical(resumed, workspace.train(program, case.data, steps=STEPS))


def test_resuming_under_other_layouts(workspace, exported, reference):
    case = exported("gpt-uneven")
    metrics, load = [], ()
    for mesh, steps in (("tp=2", 4), ("dp=2", 3), ("dp=2, tp=2", 3)):
        program = workspace.compile(case.onnx, case.plan(mesh, COSINE))
        checkpoint = workspace.new_path("checkpoint")
        run = workspace.run(program, case.data, *load, steps=steps, save=checkpoint)
        metrics += run.metrics
        load = ("--load", checkpoint)
    run.metrics = metrics
    oracle.assert_matches(run, reference("gpt-uneven", "cosine"))


def test_show_names_a_checkpoints_parameters(workspace, tiny):
    case, program = tiny
    workspace.run(program, case.data, save=workspace.folder / "saved")
    shown = workspace.tool("dist-ckpt", "show", "saved")
    assert all(name in shown for name, _ in case.module.named_parameters())
