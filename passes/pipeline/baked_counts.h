// Finds the constants that count the batch's samples, such as the divisor of a mean. A model is
// written or exported for one batch size, so nothing but their values and uses tells them apart.
#pragma once

#include "passes/pipeline/batch_flow.h"

namespace meshwright {

struct BakedCount {
  enum class Form : uint8_t {
    Plain,       // n
    LessOne,     // n - 1
    Correction,  // n / (n - 1)
  };
  OpOperand* use;
  int64_t count;  // n, for the whole batch.
  Form form = Form::Plain;
};

/// The number that a constant holds everywhere, if `value` is such a one.
std::optional<double> numberIn(Value value);

/// Fails, with an error, at a constant that may or may not be one.
FailureOr<SmallVector<BakedCount>> findBakedCounts(Block& body, const BatchFlow& flow);

}  // namespace meshwright
