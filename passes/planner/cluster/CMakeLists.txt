# Apart from the passes, because it needs no MLIR.
meshwright_proto(meshwright_cluster cluster.proto)
target_sources(meshwright_cluster PRIVATE cost_model.cc description.cc tables.cc)
target_link_libraries(meshwright_cluster PUBLIC meshwright_schema absl::strings)
