// The tensors of an `exec.attention`.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright::exec {

/// As in the program schema, in the same order.
enum class AttentionRole : uint8_t {
  Query,
  Key,
  Value,
  Mask,
  Kept,
  Output,
  OutputGradient,
  QueryGradient,
  KeyGradient,
  ValueGradient,
  Statistics,
};
/// The keys of `accesses`.
inline constexpr std::array<StringLiteral, 11> kAttentionRoles{"query",
                                                               "key",
                                                               "value",
                                                               "mask",
                                                               "kept",
                                                               "output",
                                                               "output_gradient",
                                                               "query_gradient",
                                                               "key_gradient",
                                                               "value_gradient",
                                                               "statistics"};

struct AttentionMatrix {
  AttentionRole role;
  unsigned position;  // Among the op's operands, and then its results.
  Value tensor;
  MatrixAccess access;
};

/// Those that `op` has, in the order of their roles.
SmallVector<AttentionMatrix> matricesOf(AttentionOp op);
std::optional<AttentionMatrix> matrixOf(AttentionOp op, AttentionRole role);

}  // namespace meshwright::exec
