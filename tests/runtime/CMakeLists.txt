find_package(GTest CONFIG REQUIRED)

add_library(runtime_test_kernels MODULE support/kernels.cc)

add_executable(runtime_tests
  checkpoint_test.cc
  communicator_conformance_test.cc
  dataset_test.cc
  device_conformance_test.cc
  io_test.cc
  layout_test.cc
  session_test.cc
  stored_formats_test.cc
  support/backends.cc
  support/deferred_backend.cc
  support/helpers.cc
  support/programs.cc
  support_test.cc
  tools_test.cc
  validation_test.cc)
target_link_libraries(runtime_tests PRIVATE
  meshwright_runtime GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(runtime_tests PRIVATE
  MESHWRIGHT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
  MESHWRIGHT_TEST_KERNELS="$<TARGET_FILE:runtime_test_kernels>"
  MESHWRIGHT_TOOLS="$<TARGET_FILE_DIR:dist-run>")
# The tests take far longer to optimize than to run.
target_compile_options(runtime_tests PRIVATE -O0)
target_precompile_headers(runtime_tests PRIVATE
  <filesystem> <thread> <gmock/gmock.h> <absl/status/statusor.h> <google/protobuf/message.h>)
add_dependencies(runtime_tests runtime_test_kernels dist-run dist-ckpt)
add_test(NAME runtime_tests COMMAND runtime_tests)
