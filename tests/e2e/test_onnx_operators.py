"""Operators and attributes that PyTorch's exports leave out, against ONNX's own evaluator."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

SIGNATURE = "(float[2, 4, 3, 6] x, float[3, 6] m, float[4] c, int64[2, 3] i)"

# Every value whose name starts with "out" is compared.
GRAPHS = {
    "shapes": """
        shape = Shape <start = 1, end = -1> (x)
        rest = Constant <value_ints = [-1]> ()
        keep = Constant <value_ints = [0]> ()
        wanted = Concat <axis = 0> (keep, rest, shape)
        out_reshape = Reshape (x, wanted)
        out_flatten = Flatten <axis = -1> (x)
        out_transpose = Transpose (x)
        out_size = Size (x)
        out_filled = ConstantOfShape <value = int32[1] {7}> (shape)
        out_eye = EyeLike <k = 2> (m)
        out_depth = DepthToSpace <blocksize = 2> (x)
        out_depth_crd = DepthToSpace <blocksize = 2, mode = "CRD"> (x)
        out_space = SpaceToDepth <blocksize = 3> (x)
        start = Constant <value_float = 2.5> ()
        limit = Constant <value_float = -1.0> ()
        delta = Constant <value_float = -0.75> ()
        out_range = Range (start, limit, delta)
    """,
    "cuts": """
        starts = Constant <value_ints = [100, -2]> ()
        ends = Constant <value_ints = [-100, 100]> ()
        axes = Constant <value_ints = [-1, 1]> ()
        steps = Constant <value_ints = [-2, 1]> ()
        out_slice = Slice (x, starts, ends, axes, steps)
        out_a, out_b = Split <axis = 2, num_outputs = 2> (x)
        pads = Constant <value_ints = [2, 0, 1, 3]> ()
        out_wrap = Pad <mode = "wrap"> (x, pads, "", axes)
        out_zeros = Pad (m, pads)
        one = Constant <value_int = 1> ()
        out_cumsum = CumSum <exclusive = 1, reverse = 1> (x, one)
    """,
    "defined by others": """
        sizes = Constant <value_ints = [5, 3]> ()
        out_centered = CenterCropPad (m, sizes)
        seven = Constant <value_int = 7> ()
        out_hann = HannWindow (seven)
        out_hamming = HammingWindow <periodic = 0> (seven)
        out_blackman = BlackmanWindow (seven)
        matrices = Constant <value_ints = [3, 2, 3]> ()
        theta = Reshape (m, matrices)
        image = Constant <value_ints = [3, 1, 4, 5]> ()
        out_grid = AffineGrid (theta, image)
        rows = SplitToSequence (m)
        mapped = SequenceMap <body = each (float[1, 6] r) => (float[1, 6] s) {
            s = Mul (r, r)
        }> (rows)
        out_mapped = ConcatFromSequence <axis = 0> (mapped)
        out_hardmax = Hardmax <axis = 1> (x)
    """,
    "sequences": """
        last = Constant <value_int = -1> ()
        rows = SplitToSequence <axis = 0, keepdims = 0> (m)
        row = SequenceAt (rows, last)
        doubled = Add (row, row)
        longer = SequenceInsert (rows, doubled, last)
        shorter = SequenceErase (longer, last)
        out_stack = ConcatFromSequence <axis = 1, new_axis = 1> (shorter)
        length = SequenceLength (longer)
        many = Greater (length, last)
        out_branch = If (many) <
            then_branch = yes () => (float[3, 6] a) { a = Neg (m) },
            else_branch = no () => (float[3, 6] b) { b = Det (m) }>
    """,
    "indices": """
        out_gather = Gather <axis = 3> (x, i)
        listed = Constant <value = int64[3] {-1, 0, 2}> ()
        out_listed = Gather <axis = 1> (x, listed)
        across = Transpose (i)
        out_elements = GatherElements <axis = 1> (m, across)
        out_tuples = GatherND (x, pairs)
        out_batched = GatherND <batch_dims = 1> (x, pairs)
        updates = Cast <to = 1> (i)
        out_scatter = ScatterElements <axis = 1> (m, i, updates)
        out_rows = ScatterND <reduction = "add"> (x, pairs, out_tuples)
        out_last = ArgMax <axis = 1, select_last_index = 1> (pairs)
        two = Constant <value_ints = [2]> ()
        out_least, out_where = TopK <axis = 1, largest = 0> (x, two)
    """,
    "numbers": """
        out_sum = Sum (x, m, m)
        out_mean = Mean (x, m)
        out_min = Min (x, m, out_sum)
        divisor = Constant <value = int64[3] {2, -2, 5}> ()
        out_mod = Mod (i, divisor)
        out_quotient = Div (i, divisor)
        out_fmod = Mod <fmod = 1> (x, m)
        halves = Constant <value_floats = [-2.5, -1.5, 0.5, 1.5, 2.5, 2.6]> ()
        out_round = Round (halves)
        out_shrink = Shrink <bias = 0.25, lambd = 0.5> (x)
        out_threshold = ThresholdedRelu <alpha = 0.5> (x)
        out_l2 = ReduceL2 <keepdims = 0> (x)
        out_squares = ReduceSumSquare (m)
        out_gemm = Gemm <transA = 1, alpha = 0.5> (m, m)
        out_einsum = Einsum <equation = "...ba, ca"> (x, m)
    """,
    "norms": """
        out_norm, out_mean, out_inverse = LayerNormalization <axis = -2> (x, m, m)
        out_rms = RMSNormalization <axis = 2, epsilon = 0.5> (x, m)
        out_group = GroupNormalization <num_groups = 2> (x, c, c)
        out_instance = InstanceNormalization (x, c, c)
        out_standard = MeanVarianceNormalization (x)
    """,
    "attention": """
        key, value = Split <axis = 1, num_outputs = 2> (x)
        out_grouped = Attention <is_causal = 1> (x, key, value)
        out_capped = Attention <softcap = 0.5> (x, key, value)
        shape = Constant <value_ints = [2, 6, 12]> ()
        flat = Reshape (x, shape)
        bias = Gemm <transA = 1> (m, m)
        out_flat = Attention <q_num_heads = 3, kv_num_heads = 3> (flat, flat, flat, bias)
        cosines, sines = Split <axis = 1, num_outputs = 2> (m)
        positions = Abs (i)
        out_rotary = RotaryEmbedding (x, cosines, sines, positions)
    """,
}


def model_of(body, opset=23):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : {opset}]>
        main {SIGNATURE} => () <int64[2, 2] pairs = {{1, 1, -1, 2}}> {{ {body} }}"""
    )
    names = [name for node in model.graph.node for name in node.output if name.startswith("out")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return model


@pytest.mark.parametrize("name", GRAPHS)
def test_operators_follow_the_standard(workspace, name):
    random = np.random.default_rng(0)
    shapes = {"x": (2, 4, 3, 6), "m": (3, 6), "c": (4,)}
    inputs = {key: random.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    inputs["i"] = np.array([[2, -1, 0], [-2, 1, 2]])
    model = model_of(GRAPHS[name])
    path = workspace.new_path(name, ".onnx")
    onnx.save(model, path)

    outputs = workspace.run(workspace.compile(path), inputs).outputs
    evaluator = ReferenceEvaluator(model)
    for output, expected in zip(evaluator.output_names, evaluator.run(None, inputs), strict=True):
        np.testing.assert_allclose(
            outputs[output], expected, rtol=1e-4, atol=1e-5, err_msg=output, strict=True
        )


def test_operators_of_an_older_opset(workspace):
    body = """out_softmax = Softmax <axis = 2> (x)
        out_column = Unsqueeze <axes = [1]> (c)
        out_sum = ReduceSum <axes = [0], keepdims = 0> (m)
        out_left, out_right = Split <axis = 1, split = [2, 4]> (m)"""
    random = np.random.default_rng(0)
    x, m, c = (random.standard_normal(shape, np.float32) for shape in [(2, 4, 3, 6), (3, 6), 4])
    path = workspace.new_path("older", ".onnx")
    onnx.save(model_of(body, opset=11), path)
    inputs = {"x": x, "m": m, "c": c, "i": np.zeros((2, 3), np.int64)}
    outputs = workspace.run(workspace.compile(path), inputs).outputs
    expected = {
        "out_softmax": np.exp(x) / np.exp(x).sum((2, 3), keepdims=True),
        "out_column": c[:, None],
        "out_sum": m.sum(0),
        "out_right": m[:, 2:],
    }
    for name, value in expected.items():
        np.testing.assert_allclose(outputs[name], value, rtol=1e-5, err_msg=name, strict=True)
