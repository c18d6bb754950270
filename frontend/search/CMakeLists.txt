meshwright_mlir_library(meshwright_auto
  contest.cc
  globs.cc
  problem.cc
  proposal.cc
  rules.cc
  search.cc
  trial.cc
  variations.cc
  DEPS meshwright_frontend meshwright_search)
