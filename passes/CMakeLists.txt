add_subdirectory(recognize)

meshwright_proto(meshwright_optimizer_schema training/optimizer.proto)

meshwright_mlir_library(meshwright_passes
  autodiff/decompose.cc
  autodiff/reverse.cc
  codegen/aliases.cc
  codegen/arena.cc
  codegen/cpu/emitter_loops.cc
  codegen/cpu/emitter_memory.cc
  codegen/cpu/generate.cc
  codegen/cpu/link.cc
  codegen/cpu/lower_to_llvm.cc
  codegen/cpu/target.cc
  codegen/fusion/fuse.cc
  codegen/fusion/outliner.cc
  codegen/fusion/schedule.cc
  codegen/fusion/stage_element.cc
  codegen/fusion/stages.cc
  codegen/fusion/tracer.cc
  codegen/lower_dots.cc
  codegen/plan_memory.cc
  codegen/program_writer.cc
  codegen/split_reductions.cc
  codegen/task_writer.cc
  locations.cc
  model.cc
  partition/exchange.cc
  partition/partition.cc
  registry.cc
  sharding/factor_split.cc
  sharding/insert_reshards.cc
  sharding/lower_reshards.cc
  sharding/op_sharding.cc
  sharding/propagate.cc
  sharding/reshard_plan.cc
  sharding/verify.cc
  training/differentiate_loss.cc
  training/evaluation.cc
  training/optimizer.cc
  training/optimizer_options.cc
  DEPS meshwright_dist meshwright_recognize meshwright_optimizer_schema meshwright_schema lldELF
       lldCommon)
