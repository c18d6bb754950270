// Schedules that repeat. Each is a lag for every task, and so applies to any graph of tasks.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/pipeline/scheduler/order.h"

namespace meshwright::pipeline {

/// Devices work in rounds. A task runs for a micro-batch in the round `entry + lag`. Within a round
/// tasks go in the order of their list, but a Weight task right after the last that it needs.
///
/// No task lags less than one that it needs, so all rows follow one order in which needs come
/// first, and cannot get stuck. The lags also bound the micro-batches in flight.
struct Pattern {
  std::vector<int64_t> lags;     // By task.
  std::vector<int64_t> entries;  // By micro-batch, rising.
};

Order orderOf(const Sweep& sweep, const Pattern& pattern);

/// A micro-batch enters in every round. Results go up the devices within the round, and come down
/// at `slack` rounds a device. That is 1F1B for 1, and one micro-batch at a time for 0.
Pattern alternating(const Sweep& sweep, double slack = 1);

/// Also holds each Weight task back by `slack` rounds for every device before its own, which is
/// ZB-H1 for 1 and ZB-H2 for 2.
Pattern zeroBubble(const Sweep& sweep, int slack);

/// Every forward call comes before any other.
Pattern forwardThenBackward(const Sweep& sweep);

/// Micro-batches go round a ring of virtual stages in groups.
Pattern interleaved(const Sweep& sweep);

/// The calls by round, with the forward ones in its first half. Results must take a round or more
/// from one device to another.
std::vector<Call> callsInRounds(const Sweep& sweep, const Pattern& pattern);

}  // namespace meshwright::pipeline
