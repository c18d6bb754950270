# The Python package, importable from python/ in the build folder.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)
# Not nanobind_add_module(), which hides symbols. MLIR's identifiers of traits are inline statics,
# which its library and this module must share.
nanobind_build_library(nanobind-static AS_SYSINCLUDE)

set(package ${PROJECT_BINARY_DIR}/python/meshwright)
set(graph_sources
  native/compilation.cc
  native/formulas.cc
  native/functions.cc
  native/graph.cc
  native/module.cc
  native/pipeline.cc
  native/samples.cc
  native/shardings.cc
  native/splice.cc)
set(running_sources
  native/rank_state.cc
  native/runner.cc
  native/saved.cc
  native/shared_inputs.cc
  native/world.cc)
add_library(meshwright_python MODULE ${graph_sources} ${running_sources})
# They are compiled apart, since MLIR and the runtime each have an Operation.
set_source_files_properties(${graph_sources} PROPERTIES UNITY_GROUP graph)
set_source_files_properties(${running_sources} PROPERTIES UNITY_GROUP running)
set_target_properties(meshwright_python PROPERTIES
  UNITY_BUILD ${MESHWRIGHT_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
target_link_libraries(meshwright_python PRIVATE
  nanobind-static meshwright_auto meshwright_frontend meshwright_functions meshwright_runtime)
target_precompile_headers(meshwright_python REUSE_FROM meshwright_dialect_headers)
nanobind_extension(meshwright_python)
set_target_properties(meshwright_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
if(TARGET meshwright_mpi)
  add_dependencies(meshwright_python meshwright_mpi)
endif()

# Links, so that an edit needs no build.
file(GLOB sources CONFIGURE_DEPENDS meshwright/*.py meshwright/*.pyi)
file(GLOB earlier ${package}/*.py)
file(REMOVE ${earlier} ${package}/py.typed)
file(MAKE_DIRECTORY ${package})
file(GLOB links ${package}/*.py)
foreach(link ${links})
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(source ${sources} ${CMAKE_CURRENT_SOURCE_DIR}/meshwright/py.typed
               ${CMAKE_CURRENT_SOURCE_DIR}/meshwright/nn)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
