// Gives an op's operands, settings and results the same names in both formats.
#pragma once

#include "dialects/mlir.h"
#include "frontend/paddle/saved_model.h"

namespace meshwright::paddle_import {

/// Written as "x=Input shape? ; keepdim=keep -> out=Y mean".
///
/// The operands and results are in the order of a .json file. `?` marks an operand that may be
/// absent, or a setting instead. After `=` come the names that a .pdmodel has for it, and after `;`
/// settings that have other names. Letter case and underscores do not count, nor does a "Tensor" or
/// "TensorList" at the end. Without `->` there is one result.
class Signature {
 public:
  struct Name {
    bool answersTo(StringRef written) const;

    SmallVector<StringRef, 2> spellings;  // The converters' first.
    bool isOptional = false;
  };

  explicit Signature(StringRef text);

  /// Empty if `op` has nothing of that name.
  ArrayRef<VariableId> operand(const SavedOp& op, StringRef name) const;
  ArrayRef<VariableId> result(const SavedOp& op, size_t index) const;
  /// Null if `op` has none, or one that is an empty list.
  const Setting* setting(const SavedOp& op, StringRef name) const;

  /// Names an operand that `op` lacks, or that no converter would read. Empty if there is none.
  std::string mismatch(const SavedOp& op) const;

 private:
  SmallVector<Name, 4> operands_;
  SmallVector<Name, 2> settings_;
  SmallVector<Name, 1> results_;
};

}  // namespace meshwright::paddle_import
