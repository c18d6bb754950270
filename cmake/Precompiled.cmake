# The libraries' headers that code without MLIR shares. A precompiled header serves one level of
# optimization, so the tests, which take far longer to optimize than to run, have their own.
set(MESHWRIGHT_COMMON_HEADERS
  <algorithm> <chrono> <condition_variable> <filesystem> <functional> <map> <set> <span> <thread>
  <absl/status/statusor.h> <absl/strings/str_format.h> <absl/strings/str_join.h>
  <google/protobuf/extension_set.h> <google/protobuf/generated_message_reflection.h>
  <google/protobuf/map_field.h> <google/protobuf/message.h> <google/protobuf/repeated_field.h>)

function(meshwright_header_library name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${name}.cc CONTENT "")
  add_library(${name} STATIC ${PROJECT_BINARY_DIR}/${name}.cc)
  target_link_libraries(${name} PRIVATE absl::statusor protobuf::libprotobuf)
  target_precompile_headers(${name} PRIVATE ${MESHWRIGHT_COMMON_HEADERS} ${ARGN})
endfunction()

# meshwright_reuse_headers(HEADERS TARGET...)
function(meshwright_reuse_headers headers)
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${headers})
    # The header is position-independent in the way of a library, so a program must be too.
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
      target_compile_options(${target} PRIVATE -fPIC)
    endif()
    if(headers STREQUAL "meshwright_test_headers")
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()
endfunction()

meshwright_header_library(meshwright_headers <nlohmann/json.hpp>)
target_link_libraries(meshwright_headers PRIVATE nlohmann_json::nlohmann_json)
if(MESHWRIGHT_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  meshwright_header_library(meshwright_test_headers <gmock/gmock.h>)
  target_link_libraries(meshwright_test_headers PRIVATE GTest::gmock)
  target_compile_options(meshwright_test_headers PRIVATE -O0)
endif()
