find_package(ONNX CONFIG REQUIRED)

meshwright_mlir_library(meshwright_onnx
  dependencies.cc
  gradient.cc
  graph.cc
  import.cc
  inputs.cc
  metadata.cc
  model_file.cc
  node.cc
  omissions.cc
  ops/activation.cc
  ops/attention.cc
  ops/constant.cc
  ops/convolution.cc
  ops/elementwise.cc
  ops/indexing.cc
  ops/loss.cc
  ops/normalization.cc
  ops/product.cc
  ops/random.cc
  ops/reduction.cc
  ops/sequence.cc
  ops/shape.cc
  ops/slicing.cc
  ops/table.cc
  schema.cc
  tensors.cc
  DEPS meshwright_dialects meshwright_functions meshwright_io meshwright_recognize ONNX::onnx ONNX::onnx_proto)
