// Small rewrites of a task that come just before its stages are chosen.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// A kernel gets one of a list of integers, such as its random key, as an operand of its own. With
/// the position out of its code, equal layers share their kernels.
void viewListEntries(Block& task);

/// Nothing merges ops from here on, so copies need no more be kept apart from their originals.
void resolveStorageOps(Block& task);

/// A loss that is both an output and a metric is written twice by its kernel, and not copied.
void separateReportedNumbers(Block& task);

/// Computes first the numbers that follow from the state alone, such as AdamW's corrections. They
/// would otherwise cut the first parameter's update in two.
void hoistNumbers(Block& task);

/// Computes the next value of a step counter after all that read the present one, so that it is
/// written in place.
void advanceCountersLast(Block& task);

/// Moves reductions down columns, and what follows from them, to just before the next library
/// call. The kernels that walk the same rows exist by then, and they can join one.
void postponeColumnSums(Block& task);

}  // namespace meshwright
