// Lets ranks of one class update their different parts of a parameter in place.
#include "passes/update/own_parts.h"

#include <numeric>

#include "passes/codegen/aliases.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"
#include "runtime/program/program.pb.h"

namespace meshwright {
namespace {

/// In bytes: what a GPU's kernels assume of their operands.
constexpr int64_t kCudaVectorBytes = 16;

/// Where the piece of each of `ranks` lands.
Shape startsIn(exec::StartOp gather, ArrayRef<int64_t> ranks) {
  const ArrayRef<int64_t> counts = gather.getCountsAttr();
  Shape byMember(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), byMember.begin(), int64_t{0});
  DenseMap<int64_t, int64_t> byRank;
  for (auto [position, rank] : llvm::enumerate(gather.getGroupsAttr().getValues<int64_t>())) {
    byRank[rank] = byMember[position % counts.size()];
  }
  return llvm::map_to_vector(ranks, [&](int64_t rank) { return byRank.lookup(rank); });
}

/// Whether `tensor` is the consecutive elements of its base from `starts` on.
bool beginsAt(Value tensor, ArrayRef<int64_t> starts) {
  auto slice = tensor.getDefiningOp<exec::DynamicSliceOp>();
  if (!slice) return llvm::all_equal(starts) && resolveAlias(tensor).offset == starts[0];
  auto first = slice.getStart().getDefiningOp<exec::RankConstantOp>();
  const ArrayRef<int64_t> shape = shapeOf(tensor);
  if (!first || elementsIn(shape.take_front(slice.getDim())) != 1) return false;
  const int64_t row = elementsIn(shape.drop_front(slice.getDim() + 1));
  return llvm::equal(first.getValues(), starts,
                     [&](int64_t index, int64_t start) { return index * row == start; });
}

/// The slices of `elements` that are taken of `whole`, which has all of a parameter in order.
void collectSlices(Value whole, int64_t elements, SmallVector<Value>& slices) {
  for (Operation* user : whole.getUsers()) {
    if (!isa<nn::ReshapeOp, nn::SliceOp, exec::DynamicSliceOp>(user)) continue;
    const Value result = user->getResult(0);
    if (isa<nn::ReshapeOp>(user)) {
      collectSlices(result, elements, slices);
    } else if (elementsIn(result) == elements &&
               (isa<exec::DynamicSliceOp>(user) || resolveAlias(result).base != result)) {
      slices.push_back(result);
    }
  }
}

bool feedsOnlyKernels(Value tensor) {
  return llvm::all_of(tensor.getUsers(), [](Operation* user) {
    return isa<nn::Elementwise>(user) ||
           (isa<nn::ReshapeOp>(user) && feedsOnlyKernels(user->getResult(0)));
  });
}

void viewOwnPart(nn::AssignOp assign, ArrayRef<int64_t> ranks, int64_t alignment) {
  const Value state = assign.getState();
  auto wait = resolveAlias(assign.getValue()).base.getDefiningOp<exec::WaitOp>();
  auto gather = wait ? wait.getPending().getDefiningOp<exec::StartOp>() : nullptr;
  if (!gather || gather.getKind() != exec::Collective::AllGather ||
      elementsIn(wait) != elementsIn(state) || elementsIn(gather.getSource()) == 0) {
    return;
  }
  const Shape starts = startsIn(gather, ranks);
  const int64_t width = byteWidthOf(typeOf(state).getElementType());
  if (llvm::any_of(starts, [&](int64_t start) { return start * width % alignment != 0; })) return;
  const auto listed = DenseI64ArrayAttr::get(assign.getContext(), starts);
  gather->setAttr(kOwnStartsAttr, listed);
  SmallVector<Value> slices;
  collectSlices(state, elementsIn(gather.getSource()), slices);
  for (Value slice : slices) {
    if (!beginsAt(slice, starts) || !feedsOnlyKernels(slice)) continue;
    auto view = OpBuilder(slice.getDefiningOp())
                    .create<exec::ViewOp>(slice.getLoc(), slice.getType(), state, /*offset=*/0);
    view->setAttr(kOwnStartsAttr, listed);
    slice.replaceAllUsesWith(view);
  }
}

}  // namespace

LogicalResult viewOwnParts(ModuleOp module) {
  const int64_t alignment = isForCuda(module) ? kCudaVectorBytes : 1;
  for (exec::TaskOp task : exec::tasksOf(module)) {
    const ArrayRef<int64_t> ranks = task->getParentOfType<exec::RankClassOp>().getRanks();
    for (nn::AssignOp assign : task.getOps<nn::AssignOp>()) viewOwnPart(assign, ranks, alignment);
  }
  return success();
}

int64_t shiftFor(Operation* op) {
  auto starts = op->getAttrOfType<DenseI64ArrayAttr>(kOwnStartsAttr);
  if (!starts) return 0;
  const int64_t width = byteWidthOf(typeOf(op->getResult(0)).getElementType());
  const Shape bytes =
      llvm::map_to_vector(starts.asArrayRef(), [&](int64_t start) { return start * width; });
  if (llvm::all_equal(bytes)) return bytes.empty() ? 0 : bytes[0];
  Builder builder(op->getContext());
  auto ranks = op->getParentOfType<exec::RankClassOp>();
  SmallVector<Attribute> shifts;
  if (auto known = ranks->getAttrOfType<ArrayAttr>(kShiftsAttr)) llvm::append_range(shifts, known);
  const Attribute shift = builder.getDenseI64ArrayAttr(bytes);
  const int64_t index = llvm::find(shifts, shift) - shifts.begin();
  if (index == std::ssize(shifts)) shifts.push_back(shift);
  ranks->setAttr(kShiftsAttr, builder.getArrayAttr(shifts));
  return (kFirstShiftSlot + index) * exec::kSlotStride;
}

void writeShifts(exec::RankClassOp ranks, program::RankClass& out) {
  auto shifts = ranks->getAttrOfType<ArrayAttr>(kShiftsAttr);
  for (const Attribute each : shifts ? shifts.getValue() : ArrayRef<Attribute>()) {
    // Validation refuses a shift that has no entries.
    program::RankClass::Shift& shift = *out.add_shifts();
    if (auto bytes = dyn_cast<DenseI64ArrayAttr>(each)) {
      shift.mutable_bytes()->Assign(bytes.asArrayRef().begin(), bytes.asArrayRef().end());
    }
  }
}

OpResult partWrittenInPlace(Value next, Value state, InPlace& kernels) {
  auto gather = ownerOf(next).getDefiningOp<exec::StartOp>();
  const Attribute starts = gather ? gather->getAttr(kOwnStartsAttr) : nullptr;
  if (!starts) return nullptr;
  const auto part = cast<OpResult>(ownerOf(gather.getSource()));
  if (bytesIn(part) != bytesIn(gather.getSource()) || readersOf(part).size() != 1 ||
      isa<exec::StartOp>(part.getOwner())) {
    return nullptr;
  }
  const auto readsElsewhere = [&](Value operand) {
    return ownerOf(operand) == state && operand.getDefiningOp()->getAttr(kOwnStartsAttr) != starts;
  };
  if (llvm::any_of(part.getOwner()->getOperands(), readsElsewhere)) return nullptr;
  return kernels.canReplace(part, state) ? part : nullptr;
}

}  // namespace meshwright
