"""Partitioned state trains as one device does, in the memory that the ZeRO paper gives."""

import pytest

import oracle
from cases import GPU_STEPS, OPTIMIZERS, STEPS
from harness import full
from test_launchers import Launched, mpirun

EVERYTHING = "pp=2, dp=2, tp=2"
ONE_F_ONE_B = 'pipeline { axis: "pp" micro_batches: 2 }\n'


def zero(stage, more=""):
    return f'zero {{ axis: "dp" stage: {stage} {more} }}\n'


def scheduled(schedule, count):
    return f'pipeline {{ axis: "pp" micro_batches: {count} schedule: "{schedule}" }}\n'


@pytest.mark.parametrize(
    ("name", "mesh", "more", "optimizer"),
    [
        ("gpt-ragged", EVERYTHING, zero(1) + ONE_F_ONE_B, "adamw"),
        ("gpt-ragged", EVERYTHING, zero(2) + ONE_F_ONE_B, "momentum"),
        ("gpt-ragged", EVERYTHING, zero(3) + ONE_F_ONE_B, "momentum"),
        ("gpt-uneven", "dp=4, tp=2", zero(3, 'group_size: 2 partition: "by-size"'), "sgd"),
        *(
            full(*case)
            for stage in (1, 2, 3)
            for case in [
                ("gpt-even", "dp=2", zero(stage), "cosine"),
                ("gpt-uneven", "dp=3, tp=2", zero(stage, "prefetch: 3"), "sgd"),
                ("gpt-sparse", "dp=2, tp=2", zero(stage, 'partition: "buckets"'), "momentum"),
                ("cnn", "dp=2", zero(stage, 'partition: "padded" keep_whole: 100'), "sgd"),
                ("wide", "dp=3", zero(stage, 'partition: "in-order" prefetch: 0'), "adamw"),
                ("gpt-ragged", "dp=2", zero(stage) + "pipeline { micro_batches: 3 }", "sgd"),
                ("gpt-ragged", EVERYTHING, zero(stage) + scheduled("zb-v", 4), "sgd"),
                ("gpt-ragged", "dp=2, pp=2", zero(stage) + scheduled("vpp", 3), "adamw"),
                ("gpt-ragged", "pp=2, dp=4", zero(stage, "group_size: 2") + ONE_F_ONE_B, "adamw"),
            ]
        ),
    ],
)
def test_partitioned_state_matches_pytorch(
    workspace, exported, reference, name, mesh, more, optimizer
):
    case = exported(name)
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS[optimizer]) + more)
    oracle.assert_matches(
        workspace.train(program, case.data, steps=STEPS), reference(name, optimizer)
    )


@pytest.mark.parametrize("stage", [full(1), 2, 3])
def test_on_the_gpu(gpu, exported, stage):
    case, optimizer = exported("tiny"), OPTIMIZERS["adamw"]
    plan = case.plan("pp=2, dp=2", optimizer) + zero(stage, "bucket_mib: 0.0005") + ONE_F_ONE_B
    run = gpu.train(gpu.compile(case.onnx, plan), case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(optimizer, GPU_STEPS))


@pytest.mark.parametrize("stage", [full(1), full(2), 3])
def test_under_mpi(workspace, exported, reference, stage):
    case = exported("gpt-ragged")
    plan = case.plan("dp=2", OPTIMIZERS["momentum"]) + zero(stage, 'partition: "in-order"')
    run = Launched(workspace, *mpirun(2)).train(
        workspace.compile(case.onnx, plan), case.data, steps=STEPS
    )
    oracle.assert_matches(run, reference("gpt-ragged", "momentum"))


def test_frozen_parameters_are_partitioned_too(workspace, exported):
    case, optimizer = exported("tiny"), OPTIMIZERS["sgd"]
    plan = case.plan("dp=2", optimizer) + zero(3) + 'freeze: "layers.[0-5].*"'
    (ranks,) = workspace.report(case.onnx, plan)["rank_classes"]
    assert all("flattened_range" in parameter for parameter in ranks["parameters"])
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=STEPS)
    oracle.assert_matches(run, case.reference(optimizer, freeze=["layers.[0-5].*"]))


def chain(layers, width, rows):
    """Square layers with no values, so that any size compiles at once."""
    weight, hidden = f"tensor<{width}x{width}xf32>", f"tensor<{rows}x{width}xf32>"
    lines = [f'%h0 = nn.input "x" : {hidden}']
    for n in range(layers):
        lines += [
            f'%w{n} = nn.parameter "layers.{n}.weight" : {weight}',
            f'%p{n} = nn.dot "bi,io->bo" %h{n}, %w{n} : {hidden}, {weight} -> {hidden}',
            f"%h{n + 1} = nn.tanh %p{n} : {hidden}",
        ]
    lines += [
        f"%loss = nn.reduce sum %h{layers} over [0, 1] : {hidden} -> tensor<f32>",
        'nn.output "loss" %loss : tensor<f32>',
    ]
    return "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}"


def reports(workspace, layers, width, ranks, more=""):
    """The one class of ranks without ZeRO, and under each stage."""
    model = workspace.write("chain", ".mlir", chain(layers, width, rows=2 * ranks))
    plan = (
        f'mesh: "dp={ranks}" shard {{ match: "x" spec: "dp" }} optimizer {{ adamw {{}} }} {more}\n'
    )
    for stage in range(4):
        (only,) = workspace.report(model, plan + zero(stage))["rank_classes"]
        yield only


@pytest.mark.parametrize("ranks", [4, full(16), full(64), full(256), full(1024)])
def test_state_bytes_follow_the_papers_formulas(workspace, ranks):
    """Its table has 16-bit gradients, and ours take two bytes more."""
    count = 12 * 25000**2
    assert count == 7.5e9
    published = {4: (52.5, 41.3, 30), 16: (35.6, 21.6, 7.5), 64: (31.4, 16.6, 1.88)}
    published |= {256: (30.4, 15.4, 0.47), 1024: (30.1, 15.1, 0.12)}
    wider = (2 * count, 2 * count, 2 * count / ranks, 2 * count / ranks)
    found = reports(workspace, 12, 25000, ranks, 'precision: "bf16"')
    for report, gigabytes, extra in zip(found, (120, *published[ranks]), wider, strict=True):
        last_digit = 0.1 if gigabytes > 5 else 0.01
        assert abs((report["state_bytes"] - extra) / 1e9 - gigabytes) <= 0.51 * last_digit


@pytest.mark.parametrize("more", ["", "pipeline { micro_batches: 2 }"])
def test_memory_and_traffic(workspace, more):
    layers, width, ranks = 40, 256, 8
    layer, model = 4 * width**2, 4 * width**2 * layers
    plain, *stages = reports(workspace, layers, width, ranks, more)
    shares = [2 + 2 / ranks, 1 + 3 / ranks, 4 / ranks]
    for report, share in zip(stages, shares, strict=True):
        assert report["state_bytes"] == share * model + 8
        # A few buckets of two layers are whole at any time.
        assert report["peak_bytes"] <= report["state_bytes"] + 12 * layer
    traffic = [report["sent_bytes"] / plain["sent_bytes"] for report in stages]
    # Stages 2 and 3 reduce each micro-batch's gradients, and stage 3 gathers twice for each.
    assert traffic == pytest.approx([1, 1.5, 3] if more else [1, 1, 1.5], rel=0.06)


def test_the_report_fills_in_the_axis_and_can_be_compiled(workspace, exported):
    case = exported("tiny")
    report = workspace.report(case.onnx, case.plan("dp=2", OPTIMIZERS["sgd"]) + "zero { stage: 3 }")
    assert 'zero { axis: "dp" stage: 3 partition: "even" }' in report["plan"]
    assert workspace.report(case.onnx, report["plan"]) == report


@pytest.mark.parametrize(
    ("fields", "mentions"),
    [
        ('axis: "fsdp"', ['"fsdp"', "pp=2, dp=4"]),
        ('axis: "pp"', ["the pipeline's", "data-parallel"]),
        ("stage: 4", ["stage is 4", "choose 1"]),
        ("group_size: 3", ["group_size 3", "[4]"]),
        ('partition: "flat"', ['"flat"', "by-size"]),
    ],
)
def test_bad_settings(workspace, exported, fields, mentions):
    case = exported("tiny")
    plan = f"zero {{ {fields} }}\n" + case.plan("pp=2, dp=4", OPTIMIZERS["sgd"]) + ONE_F_ONE_B
    path = workspace.write_plan(plan)
    arguments = (case.onnx, "--plan", path, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=[f"{path.name}:1:", *mentions])
