// Counts the memory traffic of a task's generated kernels, and the least that they could do with.
// docs/gpu.md states the method.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright {

/// Before fusion: notes `LeastTraffic` on each task.
LogicalResult boundTraffic(ModuleOp module);
/// Once memory is planned: notes the `KernelTraffic` of each task's launches.
LogicalResult countTraffic(ModuleOp module);

struct LeastTraffic {
  int64_t bytes = 0;
  int64_t boundaryBytes = 0;  // If nothing had to be read twice.

  static LeastTraffic of(exec::TaskOp task);
};

struct KernelTraffic {
  StringRef kernel;
  int64_t bytes = 0;
  StringRef movement;  // "cast", "transpose" or "copy" if it computes nothing, and otherwise empty.
  StringRef location;

  static std::vector<KernelTraffic> of(exec::TaskOp task);
};

/// What a kernel reads and writes. A slice or a lookup reads no more than it gives.
int64_t bytesMovedBy(func::FuncOp kernel);

/// Those that only convert elements, or move them to fixed places. A sum of padded tensors joins
/// them.
DenseSet<Operation*> opsThatOnlyMove(Block& block);

}  // namespace meshwright
