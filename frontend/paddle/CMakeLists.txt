meshwright_proto(meshwright_paddle_files pdmodel.proto)
target_sources(meshwright_paddle_files PRIVATE
  files.cc json_model.cc parameter_info.cc protobuf_model.cc weights.cc)
target_link_libraries(meshwright_paddle_files PUBLIC meshwright_bounded_file
                      PRIVATE nlohmann_json::nlohmann_json)

meshwright_mlir_library(meshwright_paddle
  gradient.cc
  graph.cc
  import.cc
  node.cc
  ops/creation.cc
  ops/elementwise.cc
  ops/indexing.cc
  ops/layer.cc
  ops/loss.cc
  ops/reduction.cc
  ops/shape.cc
  ops/table.cc
  ops/window.cc
  origins.cc
  signature.cc
  DEPS meshwright_import meshwright_paddle_files)
