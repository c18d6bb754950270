// A user's own schedule: a row of entries such as "F0 F1 B0 W0 B1.2" for each device.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/pipeline/scheduler/order.h"

namespace meshwright::pipeline {

bool mentionsWeights(const std::vector<std::string>& table);

/// Fails unless the table has every call once, in an order that can finish. If `isShared`, its rows
/// and entries for which the sweep has no task are passed over.
absl::StatusOr<Order> readTable(const Sweep& sweep, const std::vector<std::string>& table,
                                bool isShared);

}  // namespace meshwright::pipeline
