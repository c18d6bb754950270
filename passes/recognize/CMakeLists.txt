meshwright_mlir_library(meshwright_recognize
  attention.cc
  cross_entropy.cc
  gelu.cc
  norm.cc
  position.cc
  recognize.cc
  DEPS meshwright_dialects)
