add_subdirectory(run)
if(MESHWRIGHT_BUILD_COMPILER)
  add_subdirectory(compile)
endif()
