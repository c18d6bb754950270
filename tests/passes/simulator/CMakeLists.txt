find_package(GTest CONFIG REQUIRED)

add_executable(simulator_tests cost_model_test.cc replay_test.cc)
target_link_libraries(simulator_tests PRIVATE meshwright_replay GTest::gtest_main)
# The tests take far longer to optimize than to run.
target_compile_options(simulator_tests PRIVATE -O0)
add_test(NAME simulator_tests COMMAND simulator_tests)
