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
meshwright_mlir_library(fuzz_compiler compiler/driver.cc DEPS meshwright_frontend)

set(importing frontend/import/ frontend/functions/
              dialects/nn/builder.cc dialects/nn/lowering/evaluate.cc)
meshwright_fuzzer(onnx LIBRARIES fuzz_compiler INSTRUMENT frontend/onnx/ ${importing}
                  MUTATORS compiler/message_mutator.cc compiler/onnx_mutator.cc)
meshwright_fuzzer(paddle LIBRARIES fuzz_compiler INSTRUMENT frontend/paddle/ ${importing}
                  MUTATORS compiler/message_mutator.cc compiler/paddle_mutator.cc)
meshwright_fuzzer(plan LIBRARIES fuzz_compiler
                  INSTRUMENT frontend/plan/ dialects/dist/mesh.cc dialects/dist/spec.cc
                             passes/pipeline/options.cc passes/pipeline/segments.cc
                             passes/pipeline/scheduler/table.cc
                             passes/planner/cluster/description.cc)
meshwright_fuzzer(mlir LIBRARIES fuzz_compiler
                  INSTRUMENT frontend/import/mlir_text.cc dialects/nn/ dialects/dist/
                             passes/verify_model.cc
                  MUTATORS compiler/message_mutator.cc compiler/mlir_mutator.cc)
set_source_files_properties(compiler/onnx_mutator.cc compiler/paddle_mutator.cc
                            PROPERTIES COMPILE_OPTIONS -O0)
