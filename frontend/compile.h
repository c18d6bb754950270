// From a model and a plan to a program.
#pragma once

#include "frontend/activations.h"
#include "frontend/model_file.h"
#include "passes/sharding/explain.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct CompiledModel {
  program::Program program;
  TensorSet weights;
  Explanation explanation;              // If it was asked for.
  std::vector<Activation> activations;  // Likewise.
};

struct CompileOptions {
  bool forCuda = false;
  bool timePasses = false;  // To standard error.
  bool explain = false;
  std::string dumpFolder;  // Gets the IR after each pass, unless it is empty.
  bool listActivations = false;
};

/// Runs the passes on `model.module`, unless they have all run already.
FailureOr<CompiledModel> compileModel(ImportedModel& model, const PlanFile& plan,
                                      const CompileOptions& options = {});

}  // namespace meshwright
