add_library(meshwright_bounded_file STATIC bounded_file.cc)
target_link_libraries(meshwright_bounded_file PUBLIC meshwright_io)

meshwright_mlir_library(meshwright_import
  built_ops.cc
  imported_model.cc
  mlir_text.cc
  DEPS meshwright_bounded_file meshwright_functions meshwright_passes meshwright_recognize)
