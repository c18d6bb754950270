find_package(GTest CONFIG REQUIRED)

add_executable(scheduler_tests graphs.cc irregular_test.cc named_test.cc table_test.cc)
target_link_libraries(scheduler_tests PRIVATE meshwright_scheduler GTest::gtest_main)
# The tests take far longer to optimize than to run.
target_compile_options(scheduler_tests PRIVATE -O0)
add_test(NAME scheduler_tests COMMAND scheduler_tests)
