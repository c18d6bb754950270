add_executable(search_tests search_test.cc)
target_link_libraries(search_tests PRIVATE meshwright_search GTest::gtest_main)
# The tests take far longer to optimize than to run.
target_compile_options(search_tests PRIVATE -O0)
add_test(NAME search_tests COMMAND search_tests)
