add_library(meshwright_command_line STATIC command_line.cc)
target_link_libraries(meshwright_command_line PUBLIC meshwright_io absl::str_format)

add_executable(dist-run
  child_process.cc
  data_request.cc
  debug_request.cc
  dist_run.cc
  earlier_saves.cc
  held_out.cc
  job.cc
  loss_watch.cc
  paths.cc
  progress_line.cc
  request.cc
  results.cc
  same_inputs.cc
  start_state.cc
  step_log.cc
  step_loop.cc)
target_link_libraries(dist-run PRIVATE meshwright_command_line meshwright_runtime)
target_precompile_headers(dist-run PRIVATE
  <chrono> <filesystem> <map> <set> <thread>
  <absl/status/statusor.h> <absl/strings/str_format.h> <google/protobuf/message.h>)
if(TARGET meshwright_mpi)
  add_dependencies(dist-run meshwright_mpi)
endif()

add_executable(dist-ckpt dist_ckpt.cc)
target_link_libraries(dist-ckpt PRIVATE meshwright_command_line meshwright_runtime)

meshwright_reuse_headers(meshwright_headers meshwright_command_line dist-run dist-ckpt)
