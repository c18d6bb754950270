"""Random numbers follow from the seed, the step, the stream and the position, in any layout."""

import itertools
import math

import numpy as np
import pytest

import draws
import oracle

# Random123's known answers: the key, the counter and the result, each as two words.
KNOWN_ANSWERS = [
    ((0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
]
LAYOUTS = {
    "a=1": ["_, _"],
    "a=2": ["_, _", "a, _", "_, a", "_, (2, 5:a)"],
    "a=4": ["_, _", "a, _", "_, a", "a{0, 1, 5, 0}, _"],
    "a=2, b=2, ranks [3, 1, 0, 2]": ["a, b", "_, b*a", "(2:b, 3:a), _"],
}
GRID = "tensor<6x10xf32>"


def model(lines, mesh="a=1", attributes=""):
    body = "\n".join(lines) if isinstance(lines, list) else lines
    return f"""#mesh = #dist.mesh<{mesh}>
        module attributes {{{attributes}}} {{ func.func @main() {{\n{body}\nreturn }} }}"""


def compiled(workspace, text, plan=None):
    return workspace.compile(workspace.write("model", ".mlir", text), plan)


def run(workspace, program, *flags, **options):
    return workspace.run(program, {"unused": np.zeros(1)}, *flags, **options)


@pytest.fixture(params=["workspace", "gpu"])
def target(request):
    return request.getfixturevalue(request.param)


def test_the_generator_gives_the_published_answers(target):
    keys, counters, answers = (
        np.array(column, np.uint32).view(np.uint64).ravel()
        for column in zip(*KNOWN_ANSWERS, strict=True)
    )
    assert np.array_equal(draws.threefry(keys, counters), answers)
    text = model("""
        %key = nn.input "key" : tensor<3xi64>
        %counter = nn.input "counter" : tensor<3xi64>
        %bits = nn.threefry %key, %counter : tensor<3xi64>
        nn.output "bits" %bits : tensor<3xi64>""")
    outputs = target.run_mlir(
        text, {"key": keys.view(np.int64), "counter": counters.view(np.int64)}
    )
    assert np.array_equal(outputs["bits"].view(np.uint64), answers)


def check_layouts(workspace, mesh):
    """Each layout gets a dropout with its gradient, random tensors, and drawn parameters."""
    lines = [f"%ones = nn.fill 1.0 : {GRID}"]
    for i, spec in enumerate(LAYOUTS[mesh]):
        mark = f"{{dist.sharding = #dist.sharding<#mesh, [{spec}]>}}"
        lines += [
            f'%x{i} = nn.buffer "x{i}" init(dense<1.0> : {GRID}) {mark} : {GRID}',
            f'%y{i} = nn.dropout %x{i} rate 0.5 stream "mask" {mark} : {GRID}',
            f"%dx{i} = nn.grad %y{i} : {GRID} wrt %x{i} : {GRID}",
            f'%u{i} = nn.random uniform stream "u" {mark} : {GRID}',
            f'%n{i} = nn.random normal stream "n" {mark} : {GRID}',
            f'%v{i} = nn.parameter "v{i}" init(#nn.draw<uniform -1, 3.0>) {mark} : {GRID}',
            f'%w{i} = nn.parameter "w{i}" init(#nn.draw<normal 1, 0.5 stream "w">) {mark} : {GRID}',
        ]
        lines += [f'nn.output "{name}{i}" %{name}{i} : {GRID}' for name in ("dx", *"yunvw")]
    outputs = run(workspace, compiled(workspace, model(lines, mesh), "seed: -7"), steps=3).outputs
    shape, now, first = (6, 10), {"step": 2, "seed": -7}, {"step": draws.INITIAL_STEP, "seed": -7}
    for i in range(len(LAYOUTS[mesh])):
        exact = {
            "y": draws.dropout_factors(shape, 0.5, "mask", **now),
            "dx": draws.dropout_factors(shape, 0.5, "mask", **now),
            "u": draws.uniform(shape, "u", **now, digits=24),
            "v": -1 + 4 * draws.uniform(shape, f"v{i}", **first),
            "w": 1 + 0.5 * draws.normal(shape, "w", **first),
        }
        for name, expected in exact.items():
            assert np.array_equal(outputs[f"{name}{i}"], expected.astype(np.float32)), (name, i)
        oracle.assert_close(outputs[f"n{i}"], draws.normal(shape, "n", **now), "normal", 1e-5)
        assert np.array_equal(outputs[f"n{i}"], outputs["n0"])


@pytest.mark.parametrize("mesh", LAYOUTS)
def test_every_layout_draws_the_same_numbers(workspace, mesh):
    check_layouts(workspace, mesh)


def test_gpus_draw_the_same_numbers(gpu):
    check_layouts(gpu, "a=2")


@pytest.mark.parametrize(
    ("spec", "count", "loss"), [("a", 3, "exact"), ("_, a", 4, "exact"), ("a", 4, "mean")]
)
def test_micro_batches_draw_the_whole_batchs_numbers(workspace, spec, count, loss):
    text = model(
        f"""%x = nn.input "x" {{dist.sharding = #dist.sharding<#mesh, [{spec}]>}} : {GRID}
        %w = nn.parameter "w" init(dense<1.0> : tensor<f32>) : tensor<f32>
        %ws = nn.broadcast %w [] : tensor<f32> -> {GRID}
        %h = nn.mul %x, %ws : {GRID}
        %y = nn.dropout %h rate 0.5 stream "mask" : {GRID}
        nn.output "y" %y : {GRID}""",
        "a=2",
    )
    plan = f'seed: 5 pipeline {{ micro_batches: {count} loss: "{loss}" }}'
    outputs = workspace.run_mlir(text, {"x": np.ones((6, 10), np.float32)}, plan)
    assert np.array_equal(outputs["y"], draws.dropout_factors((6, 10), 0.5, "mask", step=0, seed=5))


def test_float64_scalars_and_extreme_rates(target):
    vector = "tensor<37xf64>"
    text = model(
        f"""
        %u = nn.random uniform : {vector}
        %n = nn.random normal : {vector}
        %s = nn.random normal : tensor<f64>
        %all = nn.dropout %n rate 0.0 : {vector}
        %none = nn.dropout %n rate 1.0 : {vector}
        %w = nn.parameter "w" init(#nn.draw<normal 0, 2>) : tensor<f64>
        %flags = nn.buffer "flags" init(dense<true> : tensor<3xi1>) : tensor<3xi1>
        nn.output "u" %u : {vector}
        nn.output "all" %all : {vector}
        nn.output "none" %none : {vector}
        nn.output "s" %s : tensor<f64>
        nn.output "w" %w : tensor<f64>
        nn.output "flags" %flags : tensor<3xi1>""",
        attributes="nn.seed = 5",
    )
    outputs = run(target, compiled(target, text)).outputs
    assert np.array_equal(outputs["u"], draws.uniform([37], "#0", seed=5))
    oracle.assert_close(outputs["all"], draws.normal([37], "#1", seed=5), "normal", 1e-14)
    oracle.assert_close(outputs["s"], draws.normal([], "#2", seed=5), "a scalar", 1e-14)
    oracle.assert_close(outputs["w"], 2 * draws.normal([], "w", -1, seed=5), "w", 1e-14)
    assert not outputs["none"].any()
    assert outputs["flags"].all()


def test_the_numbers_have_their_distributions_and_are_independent(workspace):
    count = 1 << 16
    matrix = "tensor<256x256xf32>"
    text = model(f"""
        %ones = nn.fill 1.0 : {matrix}
        %u = nn.random uniform : {matrix}
        %v = nn.random uniform : {matrix}
        %n = nn.random normal : {matrix}
        %d = nn.dropout %ones rate 0.3 : {matrix}
        %p = nn.parameter "p" init(#nn.draw<uniform 0, 1>) : {matrix}
        %q = nn.parameter "q" init(#nn.draw<normal 0, 1>) : {matrix}
        {" ".join(f'nn.output "{name}" %{name} : {matrix}' for name in "uvndpq")}""")
    program = compiled(workspace, text)
    first = run(workspace, program).outputs
    later = run(workspace, program, steps=2).outputs
    reseeded = run(workspace, compiled(workspace, text, "seed: 1")).outputs

    # Kolmogorov and Smirnov's distance passes 2.3 / sqrt(n) once in 20,000 times.
    normal_cdf = np.vectorize(lambda x: 0.5 * math.erfc(-x / math.sqrt(2)))
    for name, cdf in {"u": np.asarray, "p": np.asarray, "n": normal_cdf, "q": normal_cdf}.items():
        levels = cdf(np.sort(first[name].ravel()))
        assert np.abs(levels - np.arange(count) / count).max() < 2.3 / math.sqrt(count), name
    error = 4.5 / math.sqrt(count)
    assert abs(first["n"].mean()) < error
    assert abs(first["n"].var() - 1) < error * math.sqrt(2)
    assert abs((first["d"] == 0).mean() - 0.3) < error * math.sqrt(0.3 * 0.7)

    samples = [*first.values(), *reseeded.values(), *(later[name] for name in "uvnd")]
    samples += [np.roll(first["u"], 1, dim) for dim in (0, 1)]
    for a, b in itertools.combinations(samples, 2):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < error


def noisy_model(dropout=True):
    return model(
        f"""
        %w = nn.parameter "w" init(dense<2.0> : {GRID}) : {GRID}
        %y = {"nn.dropout %w rate 0.25" if dropout else "nn.neg %w"} : {GRID}
        %loss = nn.reduce sum %y over [0, 1] : {GRID} -> tensor<f32>
        nn.output "y" %y : {GRID}
        nn.output "loss" %loss : tensor<f32>"""
    )


SGD = 'loss { output: "loss" } optimizer { sgd { lr: 0.125 } }'


def test_a_checkpoint_carries_the_numbers_on_and_evaluation_leaves_them(workspace):
    program = compiled(workspace, noisy_model(), SGD)
    straight = run(workspace, program, steps=5, save=workspace.new_path("straight"))
    masks = sum(draws.dropout_factors((6, 10), 0.25, "#0", step) for step in range(5))
    oracle.assert_close(straight.parameters["w"], 2 - 0.125 * masks, "w", 1e-6)

    early, evaluated = workspace.new_path("early"), workspace.new_path("evaluated")
    weights = run(workspace, program, steps=2, save=early).parameters
    evaluation = run(workspace, program, "--load", early, "--eval", steps=2, save=evaluated)
    assert np.array_equal(evaluation.outputs["y"], weights["w"])
    assert weights.keys() == {"w"}

    split = compiled(workspace, noisy_model(), SGD + 'mesh: "a=2" shard { match: "w" spec: "a" }')
    resumed = run(workspace, split, "--load", evaluated, steps=3, save=workspace.new_path("late"))
    assert np.array_equal(resumed.parameters["w"], straight.parameters["w"])


def test_checkpoints_pass_between_programs_with_and_without_dropout(workspace):
    plain, noisy = (compiled(workspace, noisy_model(dropout), SGD) for dropout in (False, True))
    before, after = workspace.new_path("before"), workspace.new_path("after")
    weights = run(workspace, plain, steps=3, save=before).parameters["w"]
    resumed = run(workspace, noisy, "--load", before, save=after)
    expected = weights * draws.dropout_factors((6, 10), 0.25, "#0", step=3)
    oracle.assert_close(resumed.outputs["y"], expected, "y", 1e-6)
    back = run(workspace, plain, "--load", after)
    assert np.array_equal(back.outputs["y"], -resumed.parameters["w"])

    # Counting steps does not make it safe to save a forward pass over a training run.
    forward = compiled(workspace, noisy_model())
    workspace.refused("dist-run", forward, "--load", after, "--save", after, mentions=["optimizer"])


def test_first_values_are_neither_stored_nor_sent(workspace):
    large = "tensor<512x512xf32>"
    mark = "{dist.sharding = #dist.sharding<#mesh, [a, b]>}"
    text = model(
        f"""
        %w = nn.parameter "w" init(#nn.draw<normal 0, 1>) {mark} : {large}
        %b = nn.parameter "b" init(dense<0.5> : {large}) : {large}
        %sum = nn.add %w, %b : {large}
        %y = nn.dropout %sum rate 0.1 : {large}
        nn.output "y" %y : {large}""",
        mesh="a=2, b=2",
    )
    assert compiled(workspace, text).stat().st_size < 100_000
    (ranks,) = workspace.report(workspace.write("model", ".mlir", text))["rank_classes"]
    assert ranks["sent_bytes"] == 0
    assert ranks["peak_bytes"] < 512 * 512 * 4


def test_each_rank_of_a_local_map_has_numbers_of_its_own(workspace):
    piece, split = "tensor<3x10xf32>", "#dist.sharding<#mesh, [a, _]>"
    text = model(
        f"""
        %x = nn.buffer "x" init(dense<1.0> : {GRID}) {{dist.sharding = {split}}} : {GRID}
        %y, %u = dist.local_map %x : {GRID} out [{split}, {split}] -> {GRID}, {GRID} {{
        ^piece(%mine: {piece}):
          %dropped = nn.dropout %mine rate 0.5 : {piece}
          %drawn = nn.random uniform : {piece}
          dist.yield %dropped, %drawn : {piece}, {piece}
        }}
        %after = nn.random uniform : {GRID}
        {" ".join(f'nn.output "{name}" %{name} : {GRID}' for name in ("y", "u", "after"))}""",
        mesh="a=2",
    )
    outputs = run(workspace, compiled(workspace, text)).outputs
    assert np.array_equal(outputs["y"], draws.dropout_factors((6, 10), 0.5, "#local0"))
    assert np.array_equal(outputs["u"], draws.uniform((6, 10), "#local1", digits=24))
    assert np.array_equal(outputs["after"], draws.uniform((6, 10), "#0", digits=24))
