"""Predictions, against closed forms on clusters of round numbers. No test here times a step."""

import json
import os
import subprocess

import pytest

from harness import TOOLS

ROWS, WIDTH, LAYERS = 4096, 2048, 8
# A layer has three products, but the first has no gradient of its input.
FLOPS = (3 * LAYERS - 1) * 2 * ROWS * WIDTH**2
SGD = "optimizer { sgd { lr: 0.1 } }\n"
DATA_PARALLEL = 'mesh: "dp=4" shard { match: "x" spec: "dp" }\n'
# Only products take time.
ARITHMETIC_ONLY = """
version: 1
device { memory_gib: 0.01 memory_gb_per_s: 1e9 f32_tflops: 2 product_efficiency: 0.5 }
devices_per_node: 4
within_node { gb_per_s: 1e9 }
"""


@pytest.fixture
def chain(workspace):
    return write_chain(workspace, LAYERS)


def write_chain(workspace, layers):
    rows, matrix = f"tensor<{ROWS}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    lines = [f'%h0 = nn.input "x" : {rows}']
    for n in range(layers):
        lines += [
            f'%w{n} = nn.parameter "layers.{n}.w" : {matrix}',
            f'%h{n + 1} = nn.dot "bi,io->bo" %h{n}, %w{n} : {rows}, {matrix} -> {rows}',
        ]
    lines += [
        f"%squares = nn.mul %h{layers}, %h{layers} : {rows}",
        f"%loss = nn.reduce sum %squares over [0, 1] : {rows} -> tensor<f32>",
        'nn.output "loss" %loss : tensor<f32>',
    ]
    return workspace.write("model", ".mlir", "\n".join(["func.func @main() {", *lines, "return }"]))


def on(workspace, description):
    """A plan's line that names a new cluster file, which lies beside the plan."""
    return f'cluster: "{workspace.write("cluster", ".txtpb", description).name}"\n'


def test_products_set_the_step_and_the_utilization(workspace, chain):
    report = workspace.report(chain, SGD + DATA_PARALLEL + on(workspace, ARITHMETIC_ONLY))
    predicted = report["predicted"]
    assert report["predicted_step_ms"] == pytest.approx(1e3 * FLOPS / 4e12, rel=1e-3)
    assert predicted["model_flops"] == FLOPS
    assert predicted["model_flop_utilization"] == pytest.approx(0.5, rel=1e-3)
    assert predicted["peak_bytes"] == report["rank_classes"][0]["peak_bytes"]
    assert not predicted["fits_in_memory"]
    assert f'cluster: "{workspace.folder}' in report["plan"]


def test_replicas_add_nothing_to_the_utilization(workspace, chain):
    report = workspace.report(chain, SGD + 'mesh: "x=2"\n' + on(workspace, ARITHMETIC_ONLY))
    assert report["predicted"]["model_flop_utilization"] == pytest.approx(0.25, rel=1e-3)


def test_gradients_cross_the_slow_link(gpu, chain):
    cluster = (
        ARITHMETIC_ONLY.replace("per_node: 4", "per_node: 1") + "between_nodes { gb_per_s: 1 }"
    )
    report = gpu.report(chain, SGD + DATA_PARALLEL + "zero { stage: 0 }" + on(gpu, cluster))
    times = report["rank_classes"][0]["predicted"]
    ring_ms = 1e3 * 2 * (3 / 4) * (4 * LAYERS * WIDTH**2) / 1e9
    assert times["communication_ms"] == pytest.approx(ring_ms, rel=1e-3)
    assert 0 < times["exposed_communication_ms"] < times["communication_ms"]
    total = times["compute_ms"] + times["exposed_communication_ms"] + times["bubble_ms"]
    assert total == pytest.approx(report["predicted_step_ms"])


def test_a_pipeline_has_the_textbook_bubble_and_a_timeline(workspace, chain):
    stages, count = 4, 8
    plan = SGD + f'mesh: "pp={stages}"\n' + on(workspace, ARITHMETIC_ONLY)
    plan += f'pipeline {{ axis: "pp" micro_batches: {count} schedule: "1f1b" segment: "uniform" }}'
    report, timeline = (
        workspace.new_path("report", ".json"),
        workspace.new_path("timeline", ".json"),
    )
    workspace.compile(chain, plan, "--report", report, "--timeline", timeline)
    step = json.loads(report.read_text())["predicted_step_ms"]
    product_ms = 1e3 * 2 * (ROWS / count) * WIDTH**2 / 1e12
    # Each turn is six products, and the first stage's last lacks one.
    assert step == pytest.approx((6 * (count + stages - 1) - 1) * product_ms, rel=1e-3)

    events = json.loads(timeline.read_text())["traceEvents"]
    assert events[0]["args"]["name"].startswith("predicted for cluster")
    spans = [event for event in events if event["ph"] == "X"]
    assert max(span["ts"] + span["dur"] for span in spans) == pytest.approx(1e3 * step)
    last = [span for span in spans if span["tid"] == stages - 1 and "matmul" in span["name"]]
    assert len(last) == 6 * count
    assert last[0]["ts"] == pytest.approx(2e3 * (stages - 1) * product_ms, rel=1e-3)


def test_interleaved_sends_do_not_hold_up_a_stages_collectives(gpu):
    stages, count = 4, 16
    plan = SGD + f'mesh: "pp={stages}, tp=2"\n' + on(gpu, ARITHMETIC_ONLY)
    plan += f"""shard {{ match: "*.w" spec: "tp, _" }}
      pipeline {{ axis: "pp" micro_batches: {count} schedule: "vpp" virtual_stages: 2
                  segment: "uniform" }}"""
    chunk_ms = 1e3 * 6 * (ROWS / count) * WIDTH**2 / 1e12
    step = gpu.report(write_chain(gpu, 16), plan)["predicted_step_ms"]
    assert step == pytest.approx((2 * count + stages - 1) * chunk_ms, rel=0.02)


def test_a_description_can_be_shown_changed_and_named_again(workspace):
    def shown(*flags):
        return workspace.tool("dist-compile", "--show-cluster", *flags)

    a100 = shown("--cluster", "A100")
    assert "f16_tflops: 312" in a100
    assert shown("--cluster", workspace.write("copy", ".txtpb", a100)) == a100
    changes = '{"base": "a100", "name": "a100", "device": {"memoryGib": 40}}'
    changed = shown("--cluster", workspace.write("smaller", ".json", changes))
    assert changed == a100.replace("memory_gib: 80", "memory_gib: 40")
    assert shown("--plan", workspace.write_plan('cluster: "h100"'), "--cluster", "a100") == a100
    workspace.variables["MESHWRIGHT_CLUSTER"] = ""
    assert "multiprocessors" in shown("--target", "cuda")


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ('base: "h100"\nversion: 2', [":2:", "version 2"]),
        ('base: "h10"', [":1:", "did you mean 'h100'"]),
        ('base: "h100"\ndevice { memory_gb: 1 }', [":2:", "memory_gib"]),
        ('base: "h100"\n\nwithin_node { efficiency: 80 }', [":3:", "within_node.efficiency is 80"]),
        ('base: "h100" device { f16_tflops: nan }', ["device.f16_tflops is nan"]),
        ('base: "h100" devices_per_node: 0', ["devices_per_node is 0"]),
        ('base: "h100" cpu { table { name: "stream" axis { sizes: [1, 2] } } }', ["2 times"]),
        ("devices_per_node: 8", ["lacks device.memory_gib"]),
    ],
)
def test_a_wrong_description_is_refused(workspace, chain, text, mentions):
    path = workspace.write("cluster", ".txtpb", text)
    arguments = (chain, "--cluster", path, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=[path.name, *mentions])


def test_an_unknown_cluster_is_refused_at_its_line(workspace, chain):
    plan = workspace.write_plan(SGD + 'cluster: "h200"')
    mentions = [f"{plan.name}:2:", "'h200'", "'h100'"]
    workspace.refused("dist-compile", chain, "--plan", plan, "-o", "program", mentions=mentions)


def test_this_machine_is_measured_once_and_only_when_needed(workspace, chain):
    # No folder can be made under a file, whoever asks.
    workspace.variables = dict.fromkeys(
        ["MESHWRIGHT_CLUSTER", "MESHWRIGHT_CACHE", "XDG_CACHE_HOME"], ""
    )
    workspace.variables |= {"HOME": str(chain), "TMPDIR": str(workspace.folder)}
    workspace.compile(chain, SGD)
    assert not list(workspace.folder.glob("meshwright-*"))

    command, environment = (
        [TOOLS / "dist-compile", "--show-cluster"],
        os.environ | workspace.variables,
    )
    rivals = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(3)]
    texts = [rival.communicate()[0].decode() for rival in rivals]
    assert [rival.returncode for rival in rivals] == [0, 0, 0]
    assert len({text[text.index("cpu {") :] for text in texts}) == 1
    (stored,) = workspace.folder.glob("meshwright-*/*.txtpb")
    written = stored.stat().st_mtime_ns
    report = workspace.report(chain, SGD)
    assert report["predicted"]["cluster"] == "local"
    assert 0 < report["predicted"]["model_flop_utilization"] <= 1
    assert stored.stat().st_mtime_ns == written


@pytest.mark.full
def test_a_damaged_calibration_and_other_cores_are_measured_again(workspace):
    workspace.variables = {"MESHWRIGHT_CLUSTER": "", "MESHWRIGHT_CACHE": str(workspace.folder)}
    workspace.tool("dist-compile", "--calibrate")
    (stored,) = workspace.folder.glob("calibrations/*.txtpb")
    stored.write_text(stored.read_text()[:900])
    notes = workspace.warnings("dist-compile", "--show-cluster").splitlines()
    assert all("this machine was busy" in note for note in notes)
    assert "exchange" in stored.read_text()
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert "devices_per_node: 1\n" in workspace.tool("dist-compile", "--show-cluster")
    finally:
        os.sched_setaffinity(0, cores)
