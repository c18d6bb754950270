// From a model and a plan to a program.
#pragma once

#include "frontend/model_file.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct CompiledModel {
  program::Program program;
  TensorSet weights;
};

/// Runs the passes on `model.module`, unless they have all run already. With `timePasses`, their
/// times go to standard error.
FailureOr<CompiledModel> compileModel(ImportedModel& model, const PlanFile& plan,
                                      bool timePasses = false);

}  // namespace meshwright
