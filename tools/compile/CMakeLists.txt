meshwright_mlir_library(meshwright_compiler_tools command_line.cc DEPS meshwright_frontend)

foreach(tool compile import lsp opt)
  add_executable(dist-${tool} dist_${tool}.cc)
  target_link_libraries(dist-${tool} PRIVATE meshwright_compiler_tools)
  target_precompile_headers(dist-${tool} REUSE_FROM meshwright_dialect_headers)
  # The precompiled header is position-independent in the way of a library.
  set_target_properties(dist-${tool} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(dist-${tool} PRIVATE -fPIC)
endforeach()
target_link_libraries(dist-compile PRIVATE meshwright_auto)
