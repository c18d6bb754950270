add_library(emulator_ptx STATIC
  body.cc
  comparisons.cc
  conversions.cc
  declarations.cc
  float_ops.cc
  global_pages.cc
  integer_ops.cc
  launch.cc
  memory.cc
  module.cc
  moves.cc
  statement.cc
  synchronization.cc
  tensor_cores.cc
  tokens.cc
  warp_runner.cc)
target_link_libraries(emulator_ptx PUBLIC absl::statusor absl::strings)
# Each instruction rounds once, and none sets errno.
target_compile_options(emulator_ptx PRIVATE -ffp-contract=off -fno-math-errno)

add_executable(ptx_tests
  test/arithmetic_test.cc
  test/memory_test.cc
  test/module_test.cc
  test/threads_test.cc)
target_link_libraries(ptx_tests PRIVATE emulator_ptx GTest::gmock GTest::gtest_main)
target_compile_options(ptx_tests PRIVATE -O0)
target_precompile_headers(ptx_tests PRIVATE <gmock/gmock.h> <absl/status/statusor.h>)
add_test(NAME ptx_tests COMMAND ptx_tests)
