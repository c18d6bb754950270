# The target `wheel` links the objects of the ordinary build a second time, into wheel/. One library,
# libmeshwright.so, holds the compiler and just those parts of MLIR's and LLVM's static archives that
# it needs, for all of the compiler's tools and for Python. tools/packager does the rest.
set(MESHWRIGHT_WHEEL_PYTHON_HEADERS "" CACHE PATH
  "The folder of Python.h, if the wheel is for another Python than the one that CMake finds")

# Sets `objects` to the extension module's, with nanobind's own.
function(meshwright_wheel_bindings objects)
  if(NOT MESHWRIGHT_WHEEL_PYTHON_HEADERS)
    set(${objects} $<TARGET_OBJECTS:meshwright_python> $<TARGET_OBJECTS:nanobind-static> PARENT_SCOPE)
    return()
  endif()
  get_target_property(sources meshwright_python SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/frontend/python/)
  add_library(wheel_bindings OBJECT EXCLUDE_FROM_ALL ${sources})
  get_target_property(libraries meshwright_python LINK_LIBRARIES)
  list(REMOVE_ITEM libraries nanobind-static)
  target_link_libraries(wheel_bindings PRIVATE ${libraries})
  target_precompile_headers(wheel_bindings REUSE_FROM meshwright_dialect_headers)

  add_library(wheel_nanobind OBJECT EXCLUDE_FROM_ALL ${NB_DIR}/src/nb_combined.cpp)
  target_compile_options(wheel_nanobind PRIVATE -fno-strict-aliasing -fvisibility=hidden)
  foreach(target wheel_bindings wheel_nanobind)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_include_directories(${target} SYSTEM PRIVATE
      ${MESHWRIGHT_WHEEL_PYTHON_HEADERS} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  endforeach()
  set(${objects} $<TARGET_OBJECTS:wheel_bindings> $<TARGET_OBJECTS:wheel_nanobind> PARENT_SCOPE)
endfunction()

# Links `library` with all that `users` link, but with static archives for MLIR and LLVM.
function(meshwright_link_statically library users)
  # Imported targets are seen only in the folder that found them.
  find_package(dnnl CONFIG REQUIRED)
  find_package(ONNX CONFIG REQUIRED)
  meshwright_link_closure(ours imported ${users})
  list(REMOVE_ITEM ours nanobind-static)
  list(REMOVE_ITEM imported MLIR LLVM lldCommon lldELF)
  # By their files, since their targets would bring the shared MLIR and LLVM along.
  foreach(target ${ours} lldELF lldCommon)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "STATIC_LIBRARY")
      add_dependencies(${library} ${target})
      target_link_libraries(${library} PRIVATE $<TARGET_FILE:${target}>)
    endif()
  endforeach()
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  target_link_libraries(${library} PRIVATE ${archives} ${imported} ${CMAKE_DL_LIBS}
    $<TARGET_NAME_IF_EXISTS:zstd::libzstd_shared>)
endfunction()

function(meshwright_wheel)
  set(folder ${PROJECT_BINARY_DIR}/wheel)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${folder})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${folder})
  set(tools dist-compile dist-import dist-lsp dist-opt)

  meshwright_wheel_bindings(objects)
  add_library(wheel_python MODULE EXCLUDE_FROM_ALL ${objects})
  set_target_properties(wheel_python PROPERTIES PREFIX "" OUTPUT_NAME _native)
  set(users wheel_python)
  foreach(tool ${tools})
    # Under the tool's own name, `ninja dist-opt` would link this one too.
    add_executable(wheel_${tool} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${tool}>)
    list(APPEND objects $<TARGET_OBJECTS:${tool}>)
    list(APPEND users wheel_${tool})
  endforeach()

  set(script ${PROJECT_SOURCE_DIR}/cmake/WheelSymbols.cmake)
  add_custom_command(OUTPUT ${folder}/symbols.ld
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${objects}" -DOUTPUT=${folder}/symbols.ld
            -P ${script}
    DEPENDS ${objects} ${script}
    VERBATIM)
  add_library(wheel_library SHARED EXCLUDE_FROM_ALL
    $<TARGET_OBJECTS:meshwright_compiler_tools> ${folder}/symbols.ld)
  set_target_properties(wheel_library PROPERTIES
    OUTPUT_NAME meshwright LINKER_LANGUAGE CXX LINK_DEPENDS ${folder}/symbols.ld)
  target_link_options(wheel_library PRIVATE ${folder}/symbols.ld
    LINKER:--gc-sections,--as-needed,--undefined-version,-z,defs,--strip-all)
  meshwright_link_statically(wheel_library "${tools};meshwright_python")

  foreach(user ${users})
    set_target_properties(${user} PROPERTIES LINKER_LANGUAGE CXX)
    target_link_options(${user} PRIVATE LINKER:--as-needed)
    target_link_libraries(${user} PRIVATE wheel_library protobuf::libprotobuf absl::statusor)
  endforeach()
  add_custom_target(wheel)
  add_dependencies(wheel ${users} dist-ckpt dist-run)
endfunction()

meshwright_wheel()
