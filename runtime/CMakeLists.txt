# What the compiler shares with the runtime: the program schema, and tensor and program files.
meshwright_proto(meshwright_schema program/program.proto)
target_sources(meshwright_schema PRIVATE
  program/attention.cc program/conversion.cc program/data_type.cc program/initial_values.cc
  program/instruction.cc program/instruction_limit.cc program/layout.cc program/portion.cc
  program/random.cc)
target_link_libraries(meshwright_schema PUBLIC absl::statusor absl::strings)

add_library(meshwright_io STATIC
  debug/probes.cc
  io/checksums.cc
  io/file.cc
  io/file_kind.cc
  io/file_mappings.cc
  io/file_writing.cc
  io/folder_member.cc
  io/inflate.cc
  io/input_limits.cc
  io/mapped_pages.cc
  io/npy.cc
  io/npz.cc
  io/safetensors.cc
  io/safetensors_header.cc
  io/tensor_set.cc
  io/weight_files.cc
  io/zip.cc
  program/attachments.cc
  program/program_file.cc
  support/host.cc
  support/errors.cc)
target_link_libraries(meshwright_io
  PUBLIC meshwright_schema absl::status absl::statusor absl::strings
  PRIVATE absl::crc32c absl::str_format nlohmann_json::nlohmann_json ZLIB::ZLIB)

find_package(dnnl CONFIG REQUIRED)
if(NOT DNNL_CPU_RUNTIME STREQUAL "THREADPOOL")
  message(FATAL_ERROR "Meshwright needs oneDNN built with DNNL_CPU_RUNTIME=THREADPOOL; "
                      "the one in ${dnnl_DIR} has ${DNNL_CPU_RUNTIME}.")
endif()

# validateProgram(), apart so that the compiler can use it without oneDNN.
add_library(meshwright_validation STATIC
  validation/attention.cc
  validation/collectives.cc
  validation/communication.cc
  validation/convolution.cc
  validation/extent.cc
  validation/lockstep.cc
  validation/matmul.cc
  validation/placements.cc
  validation/places.cc
  validation/strides.cc
  validation/tasks.cc
  validation/tensors.cc
  validation/validate.cc)
target_link_libraries(meshwright_validation PUBLIC meshwright_io PRIVATE absl::int128)

add_subdirectory(cpu/tiles)
add_subdirectory(cuda)

add_library(meshwright_runtime STATIC
  checkpoint/claim.cc
  checkpoint/divergence.cc
  checkpoint/file_names.cc
  checkpoint/folder.cc
  checkpoint/load.cc
  checkpoint/manifest.cc
  checkpoint/merge.cc
  checkpoint/other_runs.cc
  checkpoint/reader.cc
  checkpoint/resume.cc
  checkpoint/save_plan.cc
  checkpoint/shard_file.cc
  checkpoint/writer.cc
  comm/agreement.cc
  comm/collective_work.cc
  comm/in_process.cc
  comm/message_plan.cc
  comm/mpi_link.cc
  comm/peer_memory.cc
  comm/process_group.cc
  comm/process_transport.cc
  comm/reduction.cc
  comm/remote_work.cc
  comm/roll_call.cc
  comm/shared_communicator.cc
  comm/shared_ledger.cc
  comm/socket_link.cc
  comm/stall_watch.cc
  comm/stalls.cc
  cpu/arena.cc
  cpu/attention.cc
  cpu/convolution.cc
  cpu/convolutions/direct.cc
  cpu/convolutions/library.cc
  cpu/convolutions/unfolding.cc
  cpu/convolutions/winograd.cc
  cpu/cpu_device.cc
  cpu/epilogue.cc
  cpu/features.cc
  cpu/gemm.cc
  cpu/instruction_set.cc
  cpu/kernel_library.cc
  cpu/matmul.cc
  cpu/onednn.cc
  cpu/precise_matmul.cc
  cpu/widening.cc
  debug/checker.cc
  debug/comparison.cc
  debug/non_finite.cc
  debug/variant.cc
  executor/data_conversion.cc
  executor/dataset.cc
  executor/executor.cc
  executor/host_memory.cc
  executor/sequence.cc
  executor/shuffle.cc
  executor/trace.cc
  launch/children.cc
  launch/last_resort.cc
  launch/launch.cc
  launch/launcher.cc
  launch/placement.cc
  launch/rendezvous.cc
  launch/socket_address.cc
  metrics/event_file.cc
  profile/limits.cc
  profile/profile.cc
  profile/profile_text.cc
  profile/work.cc
  program/pieces.cc
  session/backend.cc
  session/session.cc
  session/session_state.cc
  session/session_tensors.cc
  session/step_board.cc
  session/step_relay.cc
  session/tied_copies.cc
  support/json_text.cc
  support/thread_pool.cc
  support/wait_point.cc)
target_link_libraries(meshwright_runtime
  PUBLIC meshwright_validation absl::function_ref Threads::Threads
  PRIVATE meshwright_cuda meshwright_tiles absl::crc32c absl::str_format DNNL::dnnl nlohmann_json::nlohmann_json
          ${CMAKE_DL_LIBS})
meshwright_reuse_headers(meshwright_headers meshwright_io meshwright_runtime meshwright_validation)

# Only an executable can run code before its libraries start. An embedder's does not get it.
add_library(meshwright_oldest_processor OBJECT cpu/oldest_processor.cc)
set(is_executable $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
target_sources(meshwright_runtime INTERFACE
  $<BUILD_INTERFACE:$<${is_executable}:$<TARGET_OBJECTS:meshwright_oldest_processor>>>)

# Loaded only under mpirun and srun, so that nothing else depends on an MPI.
option(MESHWRIGHT_MPI "Build the MPI plugin if an MPI is found" ON)
if(MESHWRIGHT_MPI)
  find_package(MPI 3.0 QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  message(STATUS "Building the MPI plugin with ${MPI_C_LIBRARIES}")
  add_library(meshwright_mpi MODULE comm/mpi_plugin.cc)
  target_link_libraries(meshwright_mpi PRIVATE MPI::MPI_C)
  target_compile_definitions(meshwright_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
else()
  message(STATUS "Building without MPI: the ranks of a CPU program can only be threads")
endif()
