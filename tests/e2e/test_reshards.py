"""Any sharding of a tensor becomes any other, with the right values on every rank."""

import itertools
import random

import numpy as np
import pytest

from reshard_programs import Mesh, ReshardProgram, Sharding, all_shardings
from test_launchers import Launched, mpirun

EVEN = (8, 24)
UNEVEN = (5, 6)
PAIRS_PER_PROGRAM = 600
RANK_KINDS = ["threads", "processes", "gpus"]
# The meshes that a tensor leaves and reaches.
MESHES = {
    "one-axis": (Mesh((3,)),) * 2,
    "two-axes": (Mesh((2, 2)),) * 2,
    "unequal-axes": (Mesh((2, 3), (4, 2, 0, 5, 1, 3)),) * 2,
    "three-axes": (Mesh((2, 2, 2)),) * 2,
    "permuted": (Mesh((2, 2)), Mesh((2, 2), (3, 1, 0, 2))),
    "reshaped": (Mesh((4,)), Mesh((2, 2))),
    "disjoint": (Mesh((2,), (4, 5)), Mesh((2, 2))),
    "overlapping": (Mesh((2, 2), (1, 2, 3, 4)), Mesh((3,))),
    "to-sub-mesh": (Mesh((2, 2)), Mesh((2,), (3, 1))),
    "from-one-rank": (Mesh((1,), (2,)), Mesh((2, 2))),
}


def all_pairs(meshes, shape):
    return list(itertools.product(*(all_shardings(mesh, shape) for mesh in MESHES[meshes])))


def some_pairs(meshes, shape, count):
    pairs = all_pairs(meshes, shape)
    return random.Random(f"{meshes} {shape}").sample(pairs, min(count, len(pairs)))


def workspaces(request, ranks_are):
    """Where to compile for four ranks of a kind, and where to run."""
    place = request.getfixturevalue("gpu" if ranks_are == "gpus" else "workspace")
    return place, Launched(place, *mpirun(4)) if ranks_are == "processes" else place


def check(workspace, shape, pairs, element="f32", runner=None):
    program = ReshardProgram(shape, pairs, element)
    compiled = workspace.compile(workspace.write("model", ".mlir", program.text))
    program.check((runner or workspace).run(compiled, program.inputs, steps=2).outputs)


@pytest.mark.parametrize("shape", [EVEN, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("meshes", MESHES)
def test_a_sample_of_pairs(workspace, meshes, shape):
    check(workspace, shape, some_pairs(meshes, shape, 12))


@pytest.mark.full
@pytest.mark.parametrize("shape", [EVEN, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("meshes", MESHES)
def test_every_pair(workspace, meshes, shape):
    pairs = all_pairs(meshes, shape)
    for start in range(0, len(pairs), PAIRS_PER_PROGRAM):
        check(workspace, shape, pairs[start : start + PAIRS_PER_PROGRAM])


@pytest.mark.parametrize("shape", [(), (6,), (3, 1, 6), (2, 0, 6)], ids=str)
def test_other_numbers_of_dimensions(workspace, shape):
    check(
        workspace, shape, some_pairs("two-axes", shape, 15) + some_pairs("overlapping", shape, 10)
    )


@pytest.mark.parametrize("element", ["f64", "i64", "i1"])
def test_other_types(workspace, element):
    def is_allowed(sharding):
        if element == "f64" or not sharding.partial:
            return True
        return element == "i64" and sharding.kind != "avg"

    pairs = [pair for pair in some_pairs("two-axes", UNEVEN, 999) if all(map(is_allowed, pair))]
    check(workspace, UNEVEN, pairs[:20], element)


def mixed_pairs(count, shape=UNEVEN):
    """On five ranks."""
    names = ("two-axes", "overlapping", "to-sub-mesh")
    return [pair for name in names for pair in some_pairs(name, shape, count)]


def test_on_the_gpu(gpu):
    check(gpu, UNEVEN, mixed_pairs(10))


def test_under_mpi(workspace):
    check(workspace, UNEVEN, mixed_pairs(10), runner=Launched(workspace, *mpirun(5)))


@pytest.mark.full
@pytest.mark.parametrize("shape", [(32, 96), (19, 150)], ids=str)
@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_tiles_that_fill_vectors(request, target, shape):
    check(request.getfixturevalue(target), shape, mixed_pairs(70, shape))


@pytest.mark.parametrize("ranks_are", RANK_KINDS)
def test_ranks_that_only_send_or_have_nothing_to_do_keep_in_step(request, ranks_are):
    place, runner = workspaces(request, ranks_are)
    text = f"""func.func @main() {{
      %x = nn.input "x" {{dist.sharding = {Sharding(Mesh((3,), (3, 0, 1)), ("x{1, 0, 0}",))}}}
          : tensor<1xf32>
      %moved = dist.reshard %x : tensor<1xf32> to {Sharding(Mesh((1,), (2,)), ())}
      %seen = nn.reshape %moved : tensor<1xf32> -> tensor<f32>
      nn.metric "seen" %seen : tensor<f32>
      return
    }}"""
    batches = np.arange(300, dtype=np.float32)
    program = place.compile(place.write("model", ".mlir", text))
    run = runner.run(program, {"x": batches}, steps=len(batches))
    assert [step["seen"] for step in run.metrics] == list(batches)


def test_a_thousand_ranks_are_few_classes_and_send_only_what_is_lacking(workspace):
    mesh = Mesh((32, 32))
    tile = 64 * 64 * 4
    for source, target, sent in [
        (("x", "y"), ("y", "x"), [0, tile]),  # The diagonal stays where it is.
        (("x*y", "_"), ("_", "y*x"), [tile * 1023 // 1024]),
        (("x", "y"), ("_", "_"), [tile * 1023]),
    ]:
        program = ReshardProgram((2048, 2048), [(Sharding(mesh, source), Sharding(mesh, target))])
        classes = workspace.report(workspace.write("model", ".mlir", program.text))["rank_classes"]
        assert [each["sent_bytes"] for each in classes] == sent


def test_no_rank_needs_room_for_the_whole_tensor(workspace):
    mesh = Mesh((4, 2))
    pair = Sharding(mesh, ("y", "_", "x")), Sharding(mesh, ("_", "x*y", "_"))
    program = ReshardProgram((16, 16, 16), [pair])
    (ranks,) = workspace.report(workspace.write("model", ".mlir", program.text))["rank_classes"]
    # The input, the output, and what is sent and received.
    assert ranks["peak_bytes"] <= 4 * 512 * 4
    check(workspace, (16, 16, 16), [pair])


@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_ranks_fetch_spans_that_wrap_or_lie_far_away(request, target):
    mesh = Mesh((3, 2), (4, 2, 0, 5, 1, 3))
    layouts = [("y", "x"), ("_", "x{7, 0, 2}"), ("(2, 2:y)", "x")]
    value = np.arange(36, dtype=np.float32).reshape(4, 9)
    lines, expected = [], {}
    for index, dims in enumerate(layouts):
        marked = f"{{dist.sharding = {Sharding(mesh, dims)}}} : tensor<4x9xf32>"
        lines.append(f'%x{index} = nn.input "x{index}" {marked}')
        for shift in (1, 3, 5, 8):
            name = f"y{index}_{shift}"
            lines.append(f"%{name} = nn.roll %x{index} by {shift} along 1 {marked}")
            lines.append(f'nn.output "{name}" %{name} : tensor<4x9xf32>')
            expected[name] = np.roll(value, shift, axis=1)
    text = "\n".join(["func.func @main() {", *lines, "return", "}"])
    inputs = {f"x{index}": value for index in range(len(layouts))}
    np.testing.assert_equal(request.getfixturevalue(target).run_mlir(text, inputs), expected)


def counting_model(weight, update):
    """Each step adds the input to `w`, and reports the sum of the old `w`."""
    return f"""func.func @main() {{
      %w = nn.buffer "w" {{dist.sharding = {weight}}} : tensor<5x12xf32>
      %d = nn.input "d" {{dist.sharding = {update}}} : tensor<5x12xf32>
      %moved = dist.reshard %d : tensor<5x12xf32> to {weight}
      %new = nn.add %w, %moved : tensor<5x12xf32>
      nn.assign %w = %new : tensor<5x12xf32>
      %seen = dist.reshard %w : tensor<5x12xf32> to {update}
      %total = nn.reduce sum %seen over [0, 1] : tensor<5x12xf32> -> tensor<f32>
      nn.metric "total" %total : tensor<f32>
      return
    }}"""


@pytest.mark.parametrize("ranks_are", RANK_KINDS)
def test_strided_state_on_a_sub_mesh_keeps_its_order_in_checkpoints(request, ranks_are):
    place, runner = workspaces(request, ranks_are)
    first = np.arange(60, dtype=np.float32).reshape(5, 12)
    data = {"d": 100 * first}

    def compiled(weight, update):
        return place.compile(place.write("model", ".mlir", counting_model(weight, update)))

    # Rank 0 holds nothing of the input, and one of the weight's holders holds no rows.
    strided = Sharding(Mesh((2, 2), (3, 0, 2, 1)), ("x{5, 0}", "(3, 4:y)"))
    saved = place.new_path("checkpoint")
    program = compiled(strided, Sharding(Mesh((2,), (2, 1)), ("x", "_")))
    weights = place.write_tensors({"w": first})
    run = runner.run(program, data, "--load", weights, steps=2, save=saved)
    assert [step["total"] for step in run.metrics] == [first.sum(), 101 * first.sum()]
    np.testing.assert_array_equal(run.parameters["w"], 201 * first)

    program = compiled(Sharding(Mesh((3,), (3, 1, 2)), ("_", "(2, 6:x)")), Sharding(Mesh((1,)), ()))
    run = runner.train(program, data, "--load", saved, steps=1)
    np.testing.assert_array_equal(run.parameters["w"], 301 * first)
