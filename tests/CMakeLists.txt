add_subdirectory(emulator)
add_subdirectory(runtime)
