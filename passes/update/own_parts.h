// The part of a parameter that a rank updates, and then gives to the others, where it lies.
#pragma once

#include "passes/codegen/in_place.h"

namespace meshwright::program {
class RankClass;
}

namespace meshwright {

/// On an all-gather whose result is assigned to a parameter, and on an `exec.view` of that
/// parameter: for each rank of the class, the element at which its part begins. The view's offset
/// counts from there.
inline constexpr StringLiteral kOwnStartsAttr = "exec.own_starts";
/// On a rank class: as `RankClass.shifts` in the program schema.
inline constexpr StringLiteral kShiftsAttr = "exec.shifts";
/// An offset in slot `kFirstShiftSlot + k` is in no slot, and moves by entry k of those.
inline constexpr int64_t kFirstShiftSlot = 1 << 18;

/// What to add to an offset so that it leads to the rank's own part, as `op` lists them. 0 if it
/// lists none.
int64_t shiftFor(Operation* op);

void writeShifts(exec::RankClassOp ranks, program::RankClass& out);

/// If `next`, the new value of `state`, is gathered from parts that a kernel can write straight
/// into `state`: the rank's part. Otherwise null.
OpResult partWrittenInPlace(Value next, Value state, InPlace& kernels);

}  // namespace meshwright
