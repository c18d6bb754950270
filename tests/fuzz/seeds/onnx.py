"""The graphs of the end-to-end tests, and models with what those lack."""

import numpy as np
import onnx

import test_onnx_gradient_nodes as gradients
import test_onnx_operators as operators
from test_onnx_unrolled import LOOPS

FUNCTIONS = """<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
main (float[2, 3] x) => (float y) <bool yes = {1}> { y = local.outer <slope = 0.5> (x, yes) }
<domain: "local", opset_import: ["" : 20, "local" : 1]>
outer <slope> (a, c) => (b) {
    b = If <then_branch = then () => (float t) { t = local.inner <slope: float = @slope> (a) },
            else_branch = else () => (float e) { e = local.inner (a) }> (c)
}
<domain: "local", opset_import: ["" : 11]>
inner <slope: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""

# Operators whose inputs must fit one another too exactly for chance.
GRAPHS = {
    "rnn": """(float[3, 2, 1] x, float[1, 1, 1] w, float[1, 2] b, int32[2] n) => (y, h) {
        y, h = RNN <hidden_size = 1, activations = ["Relu"], clip = 2.0> (x, w, w, b, n) }""",
    "gru": """(float[2, 3, 1] x, float[2, 3, 1] w, float[2, 2, 1] first) => (y) {
        y = GRU <direction = "bidirectional", layout = 1> (x, w, w, "", "", first) }""",
    "lstm": """(float[2, 1, 1] x, float[1, 4, 1] w, float[1, 1, 1] c, float[1, 3] p) => (y, z) {
        y, h, z = LSTM <input_forget = 0> (x, w, w, "", "", c, c, p) }""",
    "resize": """(float[1, 2, 4] x) => (y, z) <float[3] s = {1, 1.5, 0.5}, int64[1] n = {7}> {
        y = Resize <mode = "cubic", antialias = 1> (x, "", s)
        z = Resize <axes = [2], nearest_mode = "ceil"> (x, "", "", n) }""",
    "images": """(float[2, 2, 4, 4] x, float[2, 1, 2, 2] w, float[2] g) => (y, at)
        <float[2] m = {0, 0}, float[2] v = {1, 1}> {
        c = Conv <group = 2, pads = [1, 0, 1, 1], dilations = [1, 2]> (x, w, g)
        n, "", next = BatchNormalization <training_mode = 1> (c, g, g, m, v)
        p, at = MaxPool <kernel_shape = [2, 2], ceil_mode = 1, storage_order = 1> (n)
        t = ConvTranspose <group = 2, strides = [2, 1], output_padding = [1, 0]> (p, w)
        y = AveragePool <kernel_shape = [3, 2], auto_pad = "SAME_LOWER"> (t) }""",
}

LAYERS = """<ir_version: 11, opset_import: ["" : 20], producer_name: "pytorch">
main (float[2, 3, 4] x) => (float y) {
    ["/body/body.0/MatMul"] h = MatMul (x, transpose)
    ["Identity_0"] "b.bias" = Identity ("a.bias")
    s = Add (h, "b.bias")
    f = Flatten <axis = 2> (s)
    v = Mul (f, view)
    y = Gemm <transB = 1> (v, "b.weight")
}"""
WEIGHTS = {"transpose": (4, 4), "a.bias": (4,), "view": (1, 4), "b.weight": (4, 4)}
SIGNATURE = "\n".join(
    f"p_{name.replace('.', '_')}: PARAMETER target='{name}'"
    for name in ("a.weight", "a.bias", "b.weight", "b.bias", "gain")
)
CALLS = {
    "MatMul": ("linear", "%x, %p_a_weight, %p_a_bias"),
    "Add": ("linear", "%x, %p_a_weight, %p_a_bias"),
    "Flatten": ("flatten", "%detach_1, 2"),
    "Mul": ("mul", "%detach, %view"),
    "Gemm": ("linear_1", "%mul, %p_b_weight, %p_b_bias"),
}


def layers():
    model = onnx.parser.parse_model(LAYERS)
    for name, shape in WEIGHTS.items():
        values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def describe(proto, **properties):
    for key, value in properties.items():
        proto.metadata_props.add(key=f"pkg.{key.replace('__', '.')}", value=value)


def optimized():
    """With the records that PyTorch's exporter and its optimizer leave."""
    model = layers()
    describe(model.graph, torch__export__ExportedProgram__graph_signature=SIGNATURE)
    for name, source in (("transpose", "a.weight"), ("view", "gain")):
        value = model.graph.value_info.add(name=name)
        describe(value, onnxscript__optimizer__folded_from=repr([source]))
    for node in model.graph.node:
        if node.op_type in CALLS:
            name, arguments = CALLS[node.op_type]
            op = f"aten.{name.split('_')[0]}.default"
            call = f"%{name} : [target=torch.ops.{op}](args = ({arguments}), kwargs"
            describe(
                node,
                torch__onnx__fx_node=call,
                torch__onnx__name_scopes=repr(["", "a", name]),
                torch__onnx__class_hierarchy=repr(["Net", "Linear", op]),
            )
    describe(
        model.graph.node[-1],
        onnxscript__rewriter__rule_name="RemoveOptionalBias",
        torch__onnx__stack_trace='File "net.py", line 3, in forward\n  return self.b(x)',
    )
    return model


def on_devices():
    model = layers()
    model.configuration.add(name="main", num_devices=4)
    for stage, node in enumerate((model.graph.node[0], model.graph.node[-1])):
        use = node.device_configurations.add(configuration_id="main", pipeline_stage=stage)
        spec = use.sharding_spec.add(tensor_name=node.input[0], device=[-1, 2 * stage + 1])
        spec.index_to_device_group_map.add(key=-1, value=[2 * stage])
        spec.sharded_dim.add(axis=0).simple_sharding.add(num_shards=2)
    return model


def external():
    model = layers()
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "onnx::MatMul_7"
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "model.onnx", 3, 64)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def with_gradients():
    nodes = gradients.NODES.replace(" Gradient ", f" {gradients.GRADIENT} ")
    signature = (
        "(double[2] a, double[2] b, double[2] c) => (out_abb, out_nested_elsewhere, out_cut)"
    )
    return onnx.parser.parse_model(f"{gradients.HEADER} main {signature} {{ {nodes} }}")


def seeds():
    models = {
        name.replace(" ", "-"): operators.model_of(body) for name, body in operators.GRAPHS.items()
    }
    for name, graph in GRAPHS.items():
        models[name] = onnx.parser.parse_model(f"{gradients.HEADER} main {graph}")
    models["loops"] = onnx.parser.parse_model(LOOPS.replace("CONDITION", "yes"))
    models["functions"] = onnx.parser.parse_model(FUNCTIONS)
    for make in (optimized, on_devices, external, with_gradients):
        models[make.__name__] = make()
    return {f"{name}.onnx": model.SerializeToString() for name, model in models.items()}
