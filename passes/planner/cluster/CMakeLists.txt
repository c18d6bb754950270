# Apart from the passes, because it needs no MLIR.
meshwright_proto(meshwright_cluster cluster.proto)
target_sources(meshwright_cluster PRIVATE cost_model.cc description.cc tables.cc)
target_link_libraries(meshwright_cluster PUBLIC meshwright_schema absl::strings)

# The only part of the compiler that runs programs.
meshwright_mlir_library(meshwright_calibration
  calibration/calibrate.cc
  calibration/kernel_probes.cc
  calibration/library_probes.cc
  calibration/local_cluster.cc
  calibration/transfer_probes.cc
  calibration/workbench.cc
  DEPS meshwright_passes meshwright_runtime ${CMAKE_DL_LIBS})
