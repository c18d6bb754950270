// From a model and a plan to a program.
#pragma once

#include "frontend/model_file.h"
#include "passes/sharding/explain.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct CompiledModel {
  program::Program program;
  TensorSet weights;
  Explanation explanation;  // If it was asked for.
};

struct CompileOptions {
  bool forCuda = false;
  bool timePasses = false;  // To standard error.
  bool explain = false;
  std::string dumpFolder;  // Gets the IR after each pass, unless it is empty.
};

/// Runs the passes on `model.module`, unless they have all run already.
FailureOr<CompiledModel> compileModel(ImportedModel& model, const PlanFile& plan,
                                      const CompileOptions& options = {});

}  // namespace meshwright
