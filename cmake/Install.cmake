# `cmake --install`, with the components runtime, compiler and development. See docs/install.md.
include(CMakePackageConfigHelpers)

# dist-run looks for the MPI plugin in ../lib, so the folders' names are fixed.
function(meshwright_install component)
  foreach(target ${ARGN})
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
      install(TARGETS ${target}
        RUNTIME DESTINATION bin COMPONENT ${component}
        LIBRARY DESTINATION lib COMPONENT ${component})
    endif()
  endforeach()
endfunction()

meshwright_install(runtime dist-ckpt dist-run meshwright_mpi)
meshwright_install(compiler dist-compile dist-import dist-lsp dist-opt)

function(meshwright_install_development)
  # Headers are included by their paths from the root, as in the source tree.
  set(headers include/meshwright)
  set(package lib/cmake/Meshwright)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)

  meshwright_link_closure(parts imported meshwright_runtime)
  set_target_properties(meshwright_runtime PROPERTIES EXPORT_NAME runtime)
  target_compile_features(meshwright_runtime INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  install(TARGETS meshwright_runtime ${parts} EXPORT MeshwrightTargets
    ARCHIVE DESTINATION lib INCLUDES DESTINATION ${headers})
  install(DIRECTORY runtime DESTINATION ${headers} FILES_MATCHING PATTERN "*.h")
  install(FILES ${PROJECT_BINARY_DIR}/runtime/program/program.pb.h
    DESTINATION ${headers}/runtime/program)

  set(config ${PROJECT_BINARY_DIR}/cmake/MeshwrightConfig)
  configure_file(cmake/MeshwrightConfig.cmake.in ${config}.cmake @ONLY)
  write_basic_package_version_file(${config}Version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${config}.cmake ${config}Version.cmake DESTINATION ${package})
  install(EXPORT MeshwrightTargets NAMESPACE Meshwright:: DESTINATION ${package})
endfunction()

meshwright_install_development()
