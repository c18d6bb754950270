# What the compiler shares with the runtime: the program schema, and tensor and program files.
meshwright_proto(meshwright_schema program/program.proto)
target_sources(meshwright_schema PRIVATE program/data_type.cc program/layout.cc)

add_library(meshwright_io STATIC
  io/file.cc
  io/npz.cc
  io/safetensors.cc
  io/tensor_set.cc
  io/zip.cc
  program/program_file.cc
  support/errors.cc)
target_link_libraries(meshwright_io
  PUBLIC meshwright_schema absl::status absl::statusor absl::strings
  PRIVATE absl::crc32c absl::str_format nlohmann_json::nlohmann_json ZLIB::ZLIB)
