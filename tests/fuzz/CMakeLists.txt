include(fuzzers.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)

add_library(fuzz_replay STATIC replay.cc)
target_link_libraries(fuzz_replay PUBLIC meshwright_io)

meshwright_fuzzer(safetensors LIBRARIES meshwright_io INSTRUMENT runtime/io/)

# The compiler's readers.
if(NOT MESHWRIGHT_BUILD_COMPILER)
  return()
endif()
