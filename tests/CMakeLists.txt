add_subdirectory(emulator)
add_subdirectory(passes/reshard)
add_subdirectory(runtime)
