// Looks for the order with the least idle time in a given memory.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "passes/pipeline/scheduler/order.h"

namespace meshwright::pipeline {

struct Cost {
  static Cost of(const Sweep& sweep, const Order& order);

  /// By the longest span and then by the end. Rounding makes nothing better.
  bool isBelow(const Cost& other) const;

  double longestSpan;
  double end;
};

bool fits(const Sweep& sweep, const Order& order, const std::vector<int64_t>& mostBytes);

/// What each device holds with one micro-batch in flight.
std::vector<int64_t> leastBytes(const Sweep& sweep);

/// Nothing if `mostBytes` is less than `leastBytes` on some device.
std::optional<Order> searchOrder(const Sweep& sweep, const std::vector<int64_t>& mostBytes);

/// The best that is found in the memory of as many micro-batches as there are devices, or in that
/// of 1F1B if it is more. With stages that form a V, this is ZB-V.
Order searchInMemoryOf1F1B(const Sweep& sweep);

}  // namespace meshwright::pipeline
