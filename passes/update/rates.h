// The speeds by which the compiler chooses how to update a parameter.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::update {

/// On a module: a dictionary of floats that replace the target's rates of those names.
inline constexpr StringLiteral kRatesAttr = "nn.update_rates";

/// Of one rank. They are typical figures and not measured ones, so that a model and a plan give the
/// same program on every machine.
struct Rates {
  double memory;      // Bytes a second that a kernel reads and writes.
  double link;        // Bytes a second that a collective sends.
  double arithmetic;  // Float32 operations a second in a matmul.
  double latency;     // Seconds that one more collective costs.
  double exposed;     // The share of a transfer in the backward pass that no other work hides.

  /// Fails, with an error, if the module's attribute is malformed.
  static FailureOr<Rates> of(ModuleOp module);
};

}  // namespace meshwright::update
