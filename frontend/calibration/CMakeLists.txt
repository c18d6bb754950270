# The only part of the compiler that runs programs.
meshwright_mlir_library(meshwright_calibration
  calibrate.cc
  kernel_probes.cc
  library_probes.cc
  local_cluster.cc
  transfer_probes.cc
  workbench.cc
  DEPS meshwright_passes meshwright_runtime ${CMAKE_DL_LIBS})
