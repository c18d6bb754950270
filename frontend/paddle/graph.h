// Walks a saved model's ops and writes them as nn ops.
#pragma once

#include "frontend/paddle/node.h"
#include "frontend/paddle/origins.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::paddle_import {

class GraphImporter {
 public:
  GraphImporter(const SavedModel& model, StringRef path, MLIRContext* context, Block& body);

  /// `inputShapes` has a static shape for each of the model's inputs.
  LogicalResult importModel(ArrayRef<Shape> inputShapes);

  /// Whether a gradient can flow from some output to some parameter.
  bool reachesParameters() const;

 private:
  LogicalResult fail(const Twine& message) const;
  /// Those that an output or an update of the state needs, by index.
  SmallVector<size_t> neededOps() const;
  LogicalResult checkSupported(ArrayRef<size_t> ops) const;
  FailureOr<RankedTensorType> sourceType(const Variable& variable, ArrayRef<int64_t> shape);
  LogicalResult importSources(ArrayRef<Shape> inputShapes);
  LogicalResult importOp(const SavedOp& op, const Origin& origin);
  /// Returns a fault, or nothing.
  std::string convert(const SavedOp& op);
  void finishResults(const SavedOp& op, StringRef name);
  void nameValue(Value value, StringRef name);
  FailureOr<Value> finalValue(VariableId id, StringRef name);
  LogicalResult importSinks();

  const SavedModel& model_;
  std::string path_;
  BuiltOps built_;
  nn::Builder builder_;
  Environment environment_;
  std::vector<Origin> origins_;
  DenseSet<VariableId> differentiable_;  // Those with a path for gradients to a parameter.
  llvm::StringMap<int> typeCounts_;
};

}  // namespace meshwright::paddle_import
