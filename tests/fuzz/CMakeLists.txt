include(fuzzers.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)

add_library(fuzz_replay STATIC replay.cc)
target_link_libraries(fuzz_replay PUBLIC meshwright_io)

meshwright_fuzzer(safetensors LIBRARIES meshwright_io INSTRUMENT runtime/io/)
meshwright_fuzzer(numpy LIBRARIES meshwright_io INSTRUMENT runtime/io/)
meshwright_fuzzer(manifest
  LIBRARIES meshwright_runtime nlohmann_json::nlohmann_json
  INSTRUMENT runtime/io/ runtime/program/ runtime/checkpoint/manifest)
meshwright_fuzzer(program
  LIBRARIES meshwright_runtime absl::log_globals
  SOURCES program/forms.cc program/kernelless_backend.cc
  MUTATORS program/mutator.cc
  INSTRUMENT runtime/io/ runtime/program/ runtime/validation/ runtime/executor/
             runtime/session/session runtime/comm/collective_work runtime/checkpoint/save_plan
             runtime/profile/work)

# The compiler's readers.
if(NOT MESHWRIGHT_BUILD_COMPILER)
  return()
endif()
