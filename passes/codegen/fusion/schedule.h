// How several stages run as one kernel.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// The work is cut into rows that are independent. A row runs its loops in order, and a loop
/// computes its stages side by side. So what a stage reads of another is still in a register or
/// in the nearest cache.
struct Schedule {
  enum class Kind : uint8_t {
    Map,   // Each element is a row, and there is one loop.
    Rows,  // Each element of the reductions is a row. Others may sum the columns of bands of rows.
    Columns,  // Reductions alike that keep their input's last dimension, and maps of that input's
              // size.
    Scatter,  // One nn.scatter_add, and perhaps its sum with a stored tensor.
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
  static constexpr int64_t kLongestBandRow = 2048;

  Kind kind = Kind::Map;
  int64_t rows = 1;
  SmallVector<Loop> loops;
  Value lead;            // The stage that decides the kind.
  int64_t bandRows = 1;  // For Rows: how many go into each of the column sums.

  /// The kind of a kernel that has just this stage.
  static Kind kindOf(Value stage);
  /// Whether `stage` has a total for each column of each band of rows.
  bool sumsBands(Value stage) const { return kind == Kind::Rows && kindOf(stage) == Kind::Columns; }
  /// The length of the loop that computes `stage`.
  int64_t lengthOf(Value stage) const;
  /// Where an iteration lies in a stage that is no reduction. With Columns, a row is an element of
  /// the reductions, and its columns are what they combine.
  nn::Index position(nn::IndexSpace& space, Value stage, const nn::Index& row,
                     const nn::Index& column) const;
  /// The element of `stage` at that place or, for a reduction, the element that it takes in.
  nn::Lanes element(nn::ElementEmitter& emitter, Value stage, const nn::Index& row,
                    const nn::Index& column) const;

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
  ArrayRef<Schedule::Read> readsOf(const Schedule& schedule, Value stage);
  bool place(Schedule& schedule, Value stage);

  /// By the stage, the number of rows and, for Columns, the lead.
  DenseMap<std::tuple<Value, int64_t, Value>, SmallVector<Schedule::Read>> reads_;
};

/// The schedule of an outlined kernel; nothing, with an error, if it has none.
std::optional<Schedule> scheduleOf(func::FuncOp kernel);

}  // namespace meshwright
