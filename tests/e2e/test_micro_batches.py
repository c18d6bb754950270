"""Micro-batches, with and without stages, give the whole batch's result."""

import pytest

import oracle
from cases import GPU_STEPS, OPTIMIZERS
from test_launchers import Launched, mpirun

SGD = OPTIMIZERS["sgd"]
SCHEDULES = ["fthenb", "1f1b", "vpp", "zb-h1", "zb-h2", "zb-v", "auto"]


def pipeline(count, schedule=None):
    stages = f'axis: "pp" schedule: "{schedule}"' if schedule else ""
    return f"pipeline {{ micro_batches: {count} {stages} }}\n"


def check(workspace, case, mesh, plan, optimizer=SGD, steps=3):
    program = workspace.compile(case.onnx, case.plan(mesh, optimizer) + plan)
    run = workspace.train(program, case.data, steps=steps)
    oracle.assert_matches(run, case.reference(optimizer, steps=steps))
    return program


@pytest.mark.parametrize(
    ("name", "mesh", "count"),
    [("tiny", "", 4), ("wide", "dp=2, tp=2", 4), ("gpt-ragged", "dp=2", 3), ("cnn", "", 2)],
)
def test_gradients_accumulate(workspace, exported, name, mesh, count):
    check(workspace, exported(name), mesh, pipeline(count))


def schedules(*quick):
    return [s if s in quick else pytest.param(s, marks=pytest.mark.full) for s in SCHEDULES]


@pytest.mark.parametrize("schedule", schedules("1f1b", "zb-v"))
def test_a_tied_gpt_with_unequal_token_counts(workspace, exported, schedule):
    check(workspace, exported("gpt-ragged"), "pp=2, dp=2, tp=2", pipeline(4, schedule))


@pytest.mark.parametrize("schedule", schedules("vpp"))
def test_a_pipeline_under_mpi(workspace, exported, schedule):
    launched = Launched(workspace, *mpirun(8))
    check(launched, exported("gpt-ragged"), "pp=2, dp=2, tp=2", pipeline(4, schedule))


@pytest.mark.parametrize("schedule", schedules("zb-h1"))
def test_a_pipeline_on_the_gpu(gpu, exported, schedule):
    check(gpu, exported("gpt-ragged"), "pp=2, dp=2, tp=2", pipeline(2, schedule), steps=GPU_STEPS)


@pytest.mark.parametrize("loss", ["exact", "mean"])
def test_a_weight_and_its_gradient_are_sent_once_in_a_step(workspace, exported, loss):
    case = exported("gpt-ragged")

    def sent(count):
        fields = f'axis: "pp" micro_batches: {count} loss: "{loss}" segment: "0,3"'
        report = workspace.report(
            case.onnx, case.plan("pp=2, dp=2", SGD) + f"pipeline {{{fields}}}"
        )
        return [ranks["sent_bytes"] for ranks in report["rank_classes"]]

    # The table alone has 1,472 bytes. A micro-batch's own count of tokens is summed over dp.
    assert sent(4) == pytest.approx(sent(1), abs=64)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("count", [pytest.param(2, marks=pytest.mark.full), 5])
def test_any_count_on_four_stages(workspace, exported, schedule, count):
    check(workspace, exported("tiny"), "pp=4", pipeline(count, schedule), OPTIMIZERS["cosine"])


def test_evaluation_changes_nothing(workspace, exported):
    case = exported("tiny")
    program = workspace.compile(case.onnx, case.plan("pp=2", SGD) + pipeline(4, "zb-h1"))
    loss = workspace.run(program, case.data, "--eval").outputs["loss"]
    oracle.assert_close(loss, oracle.forward(case.module, case.batches[0]), "the loss")


def chain(rows, width=64):
    """Four layers on two meshes, whose inputs are far smaller than their activations."""
    first, second = (f"#dist.sharding<#dist.mesh<ranks [{rank}]>, []>" for rank in range(2))
    lines, last, size = [f'%h = nn.input "x" : tensor<{rows}x1xf32>'], "%h", 1
    for index, place in enumerate([first, first, second, second]):
        weight, value = f"tensor<{size}x{width}xf32>", f"tensor<{rows}x{width}xf32>"
        lines += [
            f'%w{index} = nn.parameter "w{index}" init(#nn.draw<normal 0.0, 0.1>) '
            f"{{dist.sharding = {place}}} : {weight}",
            f'%z{index} = nn.dot "bi,io->bo" {last}, %w{index} '
            f": tensor<{rows}x{size}xf32>, {weight} -> {value}",
            f"%h{index} = nn.tanh %z{index} : {value}",
        ]
        last, size = f"%h{index}", width
    lines += [
        f"%loss = nn.reduce sum {last} over [0, 1] : {value} -> tensor<f32>",
        'nn.minimize %loss "sgd { lr: 0.1 }" : tensor<f32>',
    ]
    return "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}\n"


def test_1f1b_keeps_no_more_for_more_micro_batches(workspace):
    rows = 32

    def activation_bytes(count, schedule):
        plan = f'pipeline {{ micro_batches: {count} schedule: "{schedule}" }}'
        report = workspace.report(workspace.write("model", ".mlir", chain(count * rows)), plan)
        # The batch itself grows, as does the table of the micro-batches' numbers.
        return report["rank_classes"][0]["peak_bytes"] - count * (4 * rows + 16)

    assert activation_bytes(256, "1f1b") == activation_bytes(8, "1f1b")
    assert activation_bytes(32, "fthenb") > 2 * activation_bytes(32, "1f1b")


def test_the_loop_is_not_unrolled(workspace):
    def ops_for(count):
        plan = workspace.write_plan(pipeline(count))
        passes = workspace.tool("dist-compile", "--plan", plan, "--list-passes").split()
        model = workspace.write("model", ".mlir", chain(4 * count))
        return len(workspace.tool("dist-opt", model, *passes).splitlines())

    assert ops_for(256) == ops_for(8)


def test_too_few_rows_are_refused(workspace):
    model, plan = workspace.write("model", ".mlir", chain(3)), workspace.write_plan(pipeline(4))
    mentions = ["cannot make 4 micro-batches", "'x' is [3, 1]", "use fewer"]
    workspace.refused("dist-compile", model, "--plan", plan, "-o", "program", mentions=mentions)
