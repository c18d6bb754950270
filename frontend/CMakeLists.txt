add_subdirectory(calibration)
add_subdirectory(functions)
add_subdirectory(html_report)
add_subdirectory(import)
add_subdirectory(onnx)
add_subdirectory(paddle)

meshwright_proto(meshwright_plan_schema plan/plan.proto)
target_link_libraries(meshwright_plan_schema PUBLIC meshwright_optimizer_schema
                      meshwright_pipeline_schema meshwright_zero_schema)

meshwright_mlir_library(meshwright_frontend
  activations.cc
  cluster_file.cc
  compile.cc
  debug/exposure.cc
  debug/one_rank.cc
  debug/source.cc
  debug/variants.cc
  html_report/collectives.cc
  html_report/html_report.cc
  html_report/measured.cc
  html_report/memory.cc
  html_report/temporaries.cc
  html_report/tensors.cc
  html_report/timeline.cc
  ir_dumps.cc
  model_file.cc
  model_kind.cc
  plan/apply.cc
  plan/apply_init.cc
  plan/apply_lost.cc
  plan/apply_memory.cc
  plan/apply_shardings.cc
  plan/apply_ties.cc
  plan/apply_training.cc
  plan/named_values.cc
  plan/plan_file.cc
  plan/plan_text.cc
  plan/spelling.cc
  plan/typed_file.cc
  prediction_report.cc
  report.cc
  sent_bytes.cc
  summary.cc
  work_report.cc
  DEPS meshwright_calibration meshwright_onnx meshwright_paddle meshwright_passes meshwright_plan_schema
       meshwright_report_page meshwright_validation)

add_subdirectory(search)

if(MESHWRIGHT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
