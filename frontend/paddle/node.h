// A saved op as its converter sees it.
#pragma once

#include "frontend/functions/checks.h"
#include "frontend/import/built_ops.h"
#include "frontend/import/imported_model.h"
#include "frontend/paddle/signature.h"

namespace meshwright::paddle_import {

using namespace nn;  // NOLINT(google-build-using-namespace)
using fn::Result;
using fn::Tensors;

/// What is known of each variable so far.
struct Environment {
  const SavedModel& model;
  std::vector<Value> values;
  BuiltOps& built;
  /// Whether results must have the static sizes that the file gives them.
  bool checksShapes = true;
};

/// A reader of settings that cannot answer gives a harmless value and leaves a `fault`, which fails
/// the import once the converter has returned.
class Node {
 public:
  Node(const SavedOp& op, const Signature& signature, Environment& environment,
       nn::Builder& builder)
      : op_(op), signature_(signature), environment_(environment), builder_(builder) {}

  nn::Builder& builder() const { return builder_; }
  /// Whether PaddlePaddle 2 wrote it, some of whose ops round and break ties in their own way.
  bool isFromProtobuf() const { return environment_.model.isProtobuf; }

  /// Null if an optional one is absent.
  Tensor input(StringRef name = "x") const;
  Tensors list(StringRef name = "x") const;

  // Each of these may be a setting, or an operand that follows from constants.
  bool has(StringRef name) const;
  Shape integers(StringRef name);
  SmallVector<double> numbers(StringRef name);
  int64_t integer(StringRef name, std::optional<int64_t> fallback = {});
  double number(StringRef name, std::optional<double> fallback = {});
  bool flag(StringRef name, bool fallback = false) { return integer(name, fallback) != 0; }
  std::string text(StringRef name, StringRef fallback = "") const;
  /// One number of type `element`, which may also be computed at run time. Null if it is absent.
  Tensor scalar(StringRef name, Type element);

  /// The element type that the file gives the first result. Results are converted to theirs.
  Type resultType();
  /// For an op whose shape Paddle may have inferred wrongly, and then those of later ops too.
  void distrustShapes() { environment_.checksShapes = false; }
  void setResult(size_t index, ArrayRef<Tensor> values);

  /// `format` is as for llvm::formatv.
  template <typename... Args>
  LogicalResult refuse(const char* format, Args&&... args) {
    if (fault_.empty()) fault_ = llvm::formatv(format, std::forward<Args>(args)...).str();
    return failure();
  }
  const std::string& fault() const { return fault_; }

 private:
  Setting constant(StringRef name);
  Tensor asDeclared(Tensor value, const Variable& declared);

  const SavedOp& op_;
  const Signature& signature_;
  Environment& environment_;
  nn::Builder& builder_;
  std::string fault_;
};

}  // namespace meshwright::paddle_import
