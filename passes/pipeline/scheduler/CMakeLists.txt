# Apart from the passes, because it needs no MLIR.
add_library(meshwright_scheduler STATIC fill.cc order.cc pattern.cc scheduler.cc search.cc table.cc)
target_link_libraries(meshwright_scheduler PUBLIC absl::status absl::statusor absl::strings)
