# A library, so that it shares the precompiled headers.
meshwright_mlir_library(reshard_test_cases plan_test.cc routing_test.cc shardings.cc
  DEPS meshwright_passes GTest::gtest)

add_executable(reshard_tests $<TARGET_OBJECTS:reshard_test_cases>)
target_link_libraries(reshard_tests PRIVATE meshwright_passes GTest::gtest_main)
add_test(NAME reshard_tests COMMAND reshard_tests)
