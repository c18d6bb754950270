# The CUDA back end. It links none of NVIDIA's libraries.
if(MESHWRIGHT_HAVE_CUDA)
  add_library(meshwright_cuda STATIC
    aligned_parts.cc
    batching.cc
    cublas_api.cc
    cuda_device.cc
    driver_api.cc
    gpu.cc
    host_link.cc
    kernel.cc
    library.cc
    matmul.cc
    nccl_api.cc
    nccl_collective.cc
    nccl_communicator.cc
    nccl_groups.cc
    nccl_transport.cc
    reduction_keys.cc
    watchdog.cc)
  if(MESHWRIGHT_HAVE_CUDNN)
    target_sources(meshwright_cuda PRIVATE convolution.cc cudnn_api.cc)
  else()
    target_sources(meshwright_cuda PRIVATE cudnn_unavailable.cc)
  endif()
  # Each binds its functions under the same names.
  set_source_files_properties(cublas_api.cc cudnn_api.cc driver_api.cc nccl_api.cc
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(meshwright_cuda SYSTEM PRIVATE ${MESHWRIGHT_CUDA_INCLUDE_DIRS})
  meshwright_reuse_headers(meshwright_headers meshwright_cuda)
else()
  add_library(meshwright_cuda STATIC unavailable.cc)
endif()
target_link_libraries(meshwright_cuda
  PUBLIC meshwright_validation absl::function_ref Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
