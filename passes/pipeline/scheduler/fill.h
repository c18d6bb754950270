// Fills the idle time of an order with work that would have come later.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "passes/pipeline/scheduler/order.h"

namespace meshwright::pipeline {

/// When a device takes a call that is too long for its gap, and so delays the one that is due.
struct Eagerness {
  double overrun;  // The fraction of the call that may lie beyond the gap.
  /// Only if the gap would take the device's idle time past this many of its longest tasks, and
  /// past that of every other device.
  std::optional<double> patience;
};

/// Plays `order`, which must be able to finish within `mostBytes`, and so can the result. Weight
/// calls are put off until a device is idle or needs their memory. An idle device takes any call
/// that is ready and ends in time.
Order fillBubbles(const Sweep& sweep, const Order& order, const std::vector<int64_t>& mostBytes,
                  Eagerness eagerness);

}  // namespace meshwright::pipeline
