meshwright_mlir_library(meshwright_compiler_tools command_line.cc exhaustion.cc
  DEPS meshwright_frontend)

foreach(tool compile import lsp opt)
  add_executable(dist-${tool} dist_${tool}.cc)
  target_link_libraries(dist-${tool} PRIVATE meshwright_compiler_tools)
  meshwright_reuse_headers(meshwright_dialect_headers dist-${tool})
endforeach()
target_sources(dist-compile PRIVATE compile_request.cc)
target_link_libraries(dist-compile PRIVATE meshwright_auto)
