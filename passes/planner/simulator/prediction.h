// What the simulator expects of one step. Times are in seconds.
#pragma once

#include <cstdint>
#include <vector>

namespace meshwright::planner {

/// Something that a rank does, from the start of the step.
struct Span {
  enum class Kind : uint8_t {
    Call,      // Of a task. Instructions and waits lie within calls.
    Compute,   // One instruction.
    Wait,      // For the transfer that `instruction` of `task` started.
    Transfer,  // While data moves. On GPUs it runs beside the others.
  };
  Kind kind;
  int task;
  int instruction;  // -1 for a call.
  int microBatch;
  double begin;
  double end;
};

/// The three parts add up to the step.
struct TimeShares {
  double compute = 0;
  double exposedCommunication = 0;  // Waiting while data moves.
  double bubble = 0;                // Waiting for other ranks to get there, or to finish.
};

struct ClassPrediction {
  TimeShares shares;
  double communication = 0;  // All of it, hidden or not.
  int64_t peakBytes = 0;
  std::vector<Span> timeline;  // If it was asked for.
};

struct Prediction {
  double step = 0;
  TimeShares shares;      // The mean over the ranks.
  int64_t peakBytes = 0;  // Of the rank that needs the most.
  /// The products of one device that recomputes nothing, and their share of the ranks' peak rate.
  double modelFlops = 0;
  double modelFlopUtilization = 0;
  std::vector<ClassPrediction> classes;  // In the program's order.
};

}  // namespace meshwright::planner
