// Follows the ops that an import appends to a block.
#pragma once

#include "absl/status/statusor.h"
#include "dialects/mlir.h"

namespace meshwright {

class BuiltOps {
 public:
  explicit BuiltOps(Block& body) : body_(body) {}

  /// Verifies the ops that are new, and holds the model to its limits. Converters check what they
  /// rely on, and this catches the rest before the next one sees it. A failure stays.
  absl::Status check();

  /// Whether `tensor` follows from constants and shapes alone.
  bool isConstant(Value tensor);
  /// Its elements. A failure's message goes on from the tensor's name.
  absl::StatusOr<DenseElementsAttr> evaluate(Value tensor);

 private:
  absl::Status checkOp(Operation& op);
  void noteIfConstant(Operation& op);

  Block& body_;
  Operation* lastChecked_ = nullptr;
  absl::Status outcome_;
  int64_t ops_ = 0;
  int64_t derivatives_ = 0;
  int64_t listedNumbers_ = 0;
  DenseSet<Attribute> lists_;
  /// For each constant, the longest chain of ops that leads to it.
  DenseMap<Value, int64_t> depths_;
  DenseMap<Value, DenseElementsAttr> evaluated_;
  int64_t stepsTaken_ = 0;
};

}  // namespace meshwright
