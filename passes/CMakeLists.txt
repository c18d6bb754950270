add_subdirectory(recognize)
