#ifndef MESHWRIGHT_EXEC_ENUMS_TD
#define MESHWRIGHT_EXEC_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Exec_Role : I32EnumAttr<"Role", "what a tensor is to the step", [
    I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Parameter", 1, "parameter">,
    I32EnumAttrCase<"Buffer", 2, "buffer">, I32EnumAttrCase<"OptimizerState", 3, "optimizer_state">,
    I32EnumAttrCase<"Output", 4, "output">, I32EnumAttrCase<"Metric", 5, "metric">]> {
  let cppNamespace = "::meshwright::exec";
}

def Exec_Collective : I32EnumAttr<"Collective", "a collective", [
    I32EnumAttrCase<"AllReduce", 0, "all_reduce">, I32EnumAttrCase<"AllGather", 1, "all_gather">,
    I32EnumAttrCase<"ReduceScatter", 2, "reduce_scatter">,
    I32EnumAttrCase<"AllToAll", 3, "all_to_all">, I32EnumAttrCase<"SendRecv", 4, "send_recv">]> {
  let cppNamespace = "::meshwright::exec";
}

def Exec_Activation : I32EnumAttr<"Activation", "an activation that a library applies", [
    I32EnumAttrCase<"Identity", 0, "identity">, I32EnumAttrCase<"GeluTanh", 1, "gelu_tanh">]> {
  let cppNamespace = "::meshwright::exec";
}

def Exec_ConvolutionKind : I32EnumAttr<"ConvolutionKind", "which tensor a convolution computes", [
    I32EnumAttrCase<"Forward", 0, "forward">, I32EnumAttrCase<"InputGradient", 1, "input_gradient">,
    I32EnumAttrCase<"WeightGradient", 2, "weight_gradient">]> {
  let cppNamespace = "::meshwright::exec";
}

#endif
