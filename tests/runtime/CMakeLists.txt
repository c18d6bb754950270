add_library(runtime_test_kernels MODULE support/kernels.cc)
# tests/e2e/faults.py preloads it.
add_library(test_faults MODULE support/faults.cc)
target_link_libraries(test_faults PRIVATE ${CMAKE_DL_LIBS})
# And tests/e2e/test_allocations.py this.
add_library(test_allocations MODULE support/allocations.cc)

# The suites that each executable runs against its own allBackends(), and what all tests share.
add_library(runtime_conformance OBJECT
  communicator_conformance_test.cc
  device_conformance_test.cc
  support/device_copies.cc
  support/helpers.cc
  support/programs.cc)
target_link_libraries(runtime_conformance PUBLIC meshwright_runtime GTest::gmock)
target_compile_definitions(runtime_conformance PUBLIC
  MESHWRIGHT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
  MESHWRIGHT_TEST_KERNELS="$<TARGET_FILE:runtime_test_kernels>")
meshwright_reuse_headers(meshwright_test_headers runtime_conformance)

meshwright_tiles(wide -DMW_TILES_LANES=16 -Wno-psabi)

add_executable(runtime_tests
  attention_test.cc
  checkpoint_test.cc
  convolution_test.cc
  dataset_test.cc
  flat_state_test.cc
  half_products_test.cc
  io_test.cc
  launcher_test.cc
  layout_test.cc
  limits_test.cc
  processes_test.cc
  session_test.cc
  stalls_test.cc
  stored_formats_test.cc
  support/backends.cc
  support/deferred_backend.cc
  support/mpi_backend.cc
  support_test.cc
  tiles_test.cc
  tools_test.cc
  validation_test.cc)
target_link_libraries(runtime_tests PRIVATE
  runtime_conformance meshwright_tiles_wide GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(runtime_tests PRIVATE MESHWRIGHT_TOOLS="$<TARGET_FILE_DIR:dist-run>")
target_compile_definitions(runtime_tests PRIVATE
  MESHWRIGHT_MPIRUN="$<$<TARGET_EXISTS:meshwright_mpi>:${MPIEXEC_EXECUTABLE}>"
  MESHWRIGHT_MPIRUN_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/support/mpirun.sh")
meshwright_reuse_headers(meshwright_test_headers runtime_tests)
add_dependencies(runtime_tests runtime_test_kernels dist-run dist-ckpt)
add_test(NAME runtime_tests COMMAND runtime_tests)

# It needs a GPU or the emulated one, so tests/e2e/test_gpu_conformance.py runs it.
if(MESHWRIGHT_HAVE_CUDA)
  add_executable(gpu_conformance gpu_test.cc support/gpu_backends.cc)
  target_link_libraries(gpu_conformance PRIVATE runtime_conformance)
  meshwright_reuse_headers(meshwright_test_headers gpu_conformance)
endif()
