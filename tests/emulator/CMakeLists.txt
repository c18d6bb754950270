add_subdirectory(ptx)

add_test(NAME emulator_tests COMMAND emulator_tests)
if(NOT MESHWRIGHT_HAVE_CUDA)
  add_executable(emulator_tests test/no_toolkit_test.cc)
  target_link_libraries(emulator_tests PRIVATE GTest::gtest_main)
  return()
endif()

find_file(cublas_header cublas_api.h PATHS ${MESHWRIGHT_CUDA_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
file(STRINGS ${cublas_header} cublas_major REGEX "^#define CUBLAS_VER_MAJOR ")
string(REGEX MATCH "[0-9]+" cublas_major "${cublas_major}")

# emulator_stand_in(TARGET NAME MAJOR SOURCE...): lib/emulator/libNAME.so.MAJOR.
function(emulator_stand_in target name major)
  add_library(${target} SHARED ${ARGN})
  # The symbol is the same for all, so that they can share a precompiled header.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.${major} DEFINE_SYMBOL MESHWRIGHT_EMULATOR
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/emulator)
  target_include_directories(${target} SYSTEM PUBLIC ${MESHWRIGHT_CUDA_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE absl::strings Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:-z,defs LINKER:-z,nodelete)
  if(target STREQUAL emulator_driver)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <chrono> <deque> <functional> <map> <memory> <mutex> <set> <thread> <vector>
      <absl/strings/str_cat.h>)
  else()
    # The driver holds the state of all.
    target_link_libraries(${target} PUBLIC emulator_driver)
    target_precompile_headers(${target} REUSE_FROM emulator_driver)
  endif()
endfunction()

emulator_stand_in(emulator_driver cuda 1
  core/call.cc
  core/context.cc
  core/memory.cc
  core/races.cc
  core/scheduler.cc
  core/settings.cc
  core/stream.cc
  driver/device_api.cc
  driver/graph_api.cc
  driver/kernel_api.cc
  driver/memory_api.cc
  driver/stream_api.cc)
target_link_libraries(emulator_driver PRIVATE emulator_ptx)

emulator_stand_in(emulator_cublas cublasLt ${cublas_major}
  cublas/descriptor_api.cc
  cublas/gemm.cc
  cublas/matmul_api.cc)

emulator_stand_in(emulator_nccl nccl 2
  nccl/communicator.cc
  nccl/communicator_api.cc
  nccl/deadlock.cc
  nccl/elements.cc
  nccl/exchange.cc
  nccl/group.cc
  nccl/operation_api.cc
  nccl/shared_memory.cc)

add_custom_target(emulator DEPENDS emulator_driver emulator_cublas emulator_nccl)

add_executable(emulator_tests
  test/cublas_test.cc
  test/memory_test.cc
  test/nccl_test.cc
  test/stream_test.cc
  test/support.cc)
target_link_libraries(emulator_tests PRIVATE
  emulator_cublas emulator_nccl GTest::gmock GTest::gtest_main)
# An RPATH, unlike a RUNPATH, comes before any real library on LD_LIBRARY_PATH.
target_link_options(emulator_tests PRIVATE LINKER:--disable-new-dtags)
target_compile_options(emulator_tests PRIVATE -O0)
target_precompile_headers(emulator_tests PRIVATE <thread> <gmock/gmock.h>)

if(MESHWRIGHT_HAVE_CUDNN)
  find_file(cudnn_header cudnn_version.h PATHS ${MESHWRIGHT_CUDA_INCLUDE_DIRS}
    NO_DEFAULT_PATH NO_CACHE)
  file(STRINGS ${cudnn_header} cudnn_major REGEX "^#define CUDNN_MAJOR ")
  string(REGEX MATCH "[0-9]+" cudnn_major "${cudnn_major}")
  emulator_stand_in(emulator_cudnn cudnn ${cudnn_major}
    cudnn/convolution.cc
    cudnn/convolution_api.cc
    cudnn/descriptor_api.cc)
  add_dependencies(emulator emulator_cudnn)
  target_sources(emulator_tests PRIVATE test/cudnn_test.cc)
  target_link_libraries(emulator_tests PRIVATE emulator_cudnn)
endif()
