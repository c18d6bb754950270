# A project of its own, built against an installed Meshwright. See docs/install.md.
cmake_minimum_required(VERSION 3.24)
project(Embed LANGUAGES CXX)

find_package(Meshwright 0.1 REQUIRED)

add_executable(train train.cc)
target_link_libraries(train PRIVATE Meshwright::runtime)
