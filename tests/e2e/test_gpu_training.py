"""Every layout trains on the emulated GPU as PyTorch does on one device."""

import numpy as np
import pytest

import oracle
from cases import GPU_STEPS, OPTIMIZERS, combination

ADAMW = OPTIMIZERS["adamw"]
MESHES = ["", "dp=2", "tp=2", "dp=2, tp=2"]
# The other combinations run under --full.
QUICK = {
    ("gpt-small", "dp=2", "adamw"),
    ("gpt-small", "tp=2", "sgd"),
    ("gpt-uneven", "", "adamw"),
    ("gpt-uneven", "dp=2, tp=2", "sgd"),
    ("gpt-tall", "", "sgd"),
    ("wide", "tp=2", "adamw"),
    ("tiny", "dp=2", "sgd"),
}


def combinations(name, meshes):
    return [
        combination(name, mesh, optimizer, (name, mesh, optimizer) in QUICK)
        for mesh in meshes
        for optimizer in ("sgd", "adamw")
    ]


@pytest.mark.parametrize(
    ("name", "mesh", "optimizer"),
    [
        *combinations("gpt-small", MESHES),
        *combinations("gpt-uneven", [*MESHES, "tp=3", "dp=4, tp=2"]),
        *combinations("gpt-sparse", MESHES),
        *combinations("gpt-tall", ["", "tp=2"]),
        *combinations("wide", ["", "dp=2", "tp=2"]),
        *combinations("tiny", ["", "dp=2"]),
    ],
)
def test_matches_pytorch(gpu, exported, name, mesh, optimizer):
    case, optimizer = exported(name), OPTIMIZERS[optimizer]
    program = gpu.compile(case.onnx, case.plan(mesh, optimizer))
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(optimizer, GPU_STEPS))


def test_neither_the_order_of_work_nor_graphs_change_a_bit(gpu, gpu_gpt):
    case, program = gpu_gpt
    first = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(first, case.reference(ADAMW, GPU_STEPS))
    for seed, flags in ((1, []), (2, ["--no-cuda-graph"]), (3, ["--no-cuda-graph"])):
        gpu.emulate(seed=seed)
        oracle.assert_identical(gpu.train(program, case.data, *flags, steps=GPU_STEPS), first)


@pytest.mark.parametrize("flags", [[], ["--no-cuda-graph"]], ids=["graph", "no_graph"])
def test_input_buffers_are_reused_safely(gpu, exported, reference, flags):
    case = exported("tiny")
    program = gpu.compile(case.onnx, case.plan("dp=2", OPTIMIZERS["cosine"]))
    run = gpu.train(program, case.data, *flags, steps=len(case.batches))
    oracle.assert_matches(run, reference("tiny", "cosine"))


def test_training_goes_on_when_the_library_declines_every_matmul(gpu, gpu_gpt):
    case, program = gpu_gpt
    gpu.emulate(fault="decline-matmul")
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(ADAMW, GPU_STEPS))


def test_tf32_is_coarser_and_only_on_request(gpu, gpu_gpt):
    case, program = gpu_gpt
    expected = oracle.forward(case.module, case.batches[0])
    exact, coarse = (gpu.run(program, case.data, *flags).losses for flags in ([], ["--tf32"]))
    oracle.assert_losses_match(exact, [expected])
    assert coarse != exact
    oracle.assert_close(coarse[0], expected, "the loss", tolerance=2**-10)


def test_eval_uses_the_loaded_weights_and_changes_none(gpu, gpu_gpt):
    case, program = gpu_gpt
    trained = case.reference(ADAMW).parameters
    weights = {name: value.astype(np.float32) for name, value in trained.items()}
    run = gpu.run(program, case.data, "--eval", "--load", gpu.write_tensors(weights), steps=3)
    losses = [oracle.forward(case.module, batch, weights) for batch in case.batches[:3]]
    oracle.assert_losses_match(run.losses, losses)


def test_a_checkpoint_goes_between_cpu_and_gpu(workspace, gpu, gpu_gpt):
    case, for_gpu = gpu_gpt
    for_cpu = workspace.compile(case.onnx, case.plan("dp=2", ADAMW))
    metrics, load = [], ()
    for where, program in ((workspace, for_cpu), (gpu, for_gpu), (workspace, for_cpu)):
        checkpoint = where.new_path("checkpoint")
        run = where.run(program, case.data, *load, steps=2, save=checkpoint)
        metrics += run.metrics
        load = ("--load", checkpoint)
    run.metrics = metrics
    oracle.assert_matches(run, case.reference(ADAMW, steps=6))
