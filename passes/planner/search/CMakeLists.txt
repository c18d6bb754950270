meshwright_mlir_library(meshwright_search
  candidate.cc
  elimination.cc
  estimate.cc
  layout.cc
  op_costs.cc
  repetition.cc
  space.cc
  splits.cc
  trace.cc
  workload.cc
  DEPS meshwright_passes)
