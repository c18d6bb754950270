// Which layer each op belongs to, as far as the files tell.
#pragma once

#include "dialects/mlir.h"
#include "frontend/paddle/saved_model.h"

namespace meshwright::paddle_import {

struct Origin {
  /// "op 12 (matmul) in Sequential.0".
  std::string describe(const SavedOp& op) const;
  Location location(MLIRContext* context, StringRef name) const;

  /// The paths of the layers around the op, outermost first, and their classes.
  SmallVector<std::string, 2> scopes;
  SmallVector<std::string, 2> classes;
};

/// One for each op. A .json file records the classes of the layers that were called. With a
/// .pdmodel, only an op that reads a parameter has a layer, from its structured name.
std::vector<Origin> findOrigins(const SavedModel& model);

}  // namespace meshwright::paddle_import
