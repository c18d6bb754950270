// How several stages run as one kernel.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// The work is cut into rows that are independent. A row runs its loops in order, and a loop
/// computes its stages side by side. So what a stage reads of another is still in a register or
/// in the nearest cache.
struct Schedule {
  enum class Kind : uint8_t {
    Map,      // Each element is a row, and there is one loop.
    Rows,     // Each element of the reductions is a row.
    Columns,  // One reduction that keeps its input's last dimension.
    Scatter,  // One nn.scatter_add.
    Scan,     // One nn.cumsum.
  };
  /// How a stage reads a stored tensor.
  struct Read {
    Value tensor;
    bool withinRow = false;
    bool samePosition = false;  // The element at the loop's own position, in a register.
  };
  struct Loop {
    int64_t length = 1;
    SmallVector<Value> stages;
    SmallVector<Read> reads;
  };

  /// What a row may keep on the stack or in shared memory. More goes to the arena, as results.
  static constexpr int64_t kMostScratchBytes = 1 << 15;

  Kind kind = Kind::Map;
  int64_t rows = 1;
  SmallVector<Loop> loops;

  bool isReadByLaterLoop(Value stage) const;
  /// Whether a row needs memory for `stage`, even if it is no result.
  bool needsScratch(Value stage) const {
    return elementsIn(stage) > rows && isReadByLaterLoop(stage);
  }
  /// Whether `stage` can be stored in the memory of `input`, given that a loop stores last.
  bool mayOverwrite(Value stage, Value input) const;
};

class Scheduler {
 public:
  /// Nothing if the stages, each listed after those that it reads, should not share a kernel. A
  /// single stage always has a schedule.
  std::optional<Schedule> schedule(ArrayRef<Value> stages);

 private:
  ArrayRef<Schedule::Read> readsOf(Value stage, int64_t rows);
  bool place(Schedule& schedule, Value stage);

  DenseMap<std::pair<Value, int64_t>, SmallVector<Schedule::Read>> reads_;
};

/// The schedule of an outlined kernel; nothing, with an error, if it has none.
std::optional<Schedule> scheduleOf(func::FuncOp kernel);

}  // namespace meshwright
