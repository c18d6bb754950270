#include "dialects/exec/ops.h"

#include "dialects/nn/random.h"

#include "dialects/exec/dialect.cc.inc"
#include "dialects/exec/enums.cc.inc"
#define GET_OP_CLASSES
#include "dialects/exec/ops.cc.inc"

namespace meshwright::exec {
namespace {

/// Checks that only the dimension `dim` changes, and that it only grows or only shrinks.
template <typename Op>
LogicalResult verifyResized(Op op, bool grows) {
  const auto dim = static_cast<int64_t>(op.getDim());
  if (failed(nn::verifyDims(op, dim, op.getInput())) ||
      failed(nn::verifyDims(op, dim, op.getResult()))) {
    return failure();
  }
  Shape shape(shapeOf(op.getInput()));
  const int64_t size = op.getType().getDimSize(dim);
  shape[dim] = grows ? std::max(shape[dim], size) : std::min(shape[dim], size);
  return nn::verifyResultShape(op, shape);
}

/// The runtime checks the pieces against each rank's buffers.
LogicalResult verifyPieces(StartOp op) {
  const DenseIntElementsAttr pieces = op.getPiecesAttr();
  if (!pieces || op.getGroups() || op.getCounts() || pieces.empty() ||
      pieces.getType().getRank() != 2 || pieces.getType().getDimSize(1) != StartOp::kPieceColumns) {
    return op.emitOpError("needs rows of 5 numbers as its pieces, and neither counts nor groups");
  }
  for (auto [position, number] : llvm::enumerate(pieces.getValues<int64_t>())) {
    const bool isRank = position % StartOp::kPieceColumns < 2;
    if (number < 0 || (isRank && number >= dist::kMaxRanks)) {
      return op.emitOpError() << "has " << number << " in a piece, which is out of range";
    }
  }
  return success();
}

}  // namespace

void ExecDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/exec/ops.cc.inc"
      >();
}

std::optional<Role> roleOf(Operation* op) {
  if (isa<nn::InputOp>(op)) return Role::Input;
  if (isa<nn::ParameterOp>(op)) return Role::Parameter;
  if (isa<nn::BufferOp>(op)) return Role::Buffer;
  if (isa<nn::OptimizerStateOp>(op)) return Role::OptimizerState;
  if (isa<nn::OutputOp>(op)) return Role::Output;
  if (isa<nn::MetricOp>(op)) return Role::Metric;
  return std::nullopt;
}

StringAttr labelOf(Operation* op) { return op->getAttrOfType<StringAttr>("label"); }

SmallVector<TaskOp> tasksOf(ModuleOp module) {
  SmallVector<TaskOp> tasks;
  for (auto ranks : module.getOps<RankClassOp>()) llvm::append_range(tasks, ranks.getOps<TaskOp>());
  return tasks;
}

ModuleOp kernelModuleOf(ModuleOp module) { return module.lookupSymbol<ModuleOp>(kKernelModule); }

LogicalResult TensorOp::verify() {
  if (!getSharding().getSpec().partial.empty()) return emitOpError("cannot be partial");
  if (getBucket() && (!getCutAxes() || !getCuts())) {
    return emitOpError("lies in a bucket, so it needs cut_axes and cuts");
  }
  if (failed(nn::verifyInit(*this, getInitAttr(), getType()))) return failure();
  return getSharding().verifyFor(getType().getShape(), [&] { return emitOpError(); });
}

LogicalResult JoinOp::verify() {
  int64_t total = 0;
  for (const Value input : getInputs()) total += elementsIn(input);
  if (total == elementsIn(getResult())) return success();
  return emitOpError() << "gives " << total << " elements, but its type says " << getType();
}

LogicalResult RankClassOp::verify() {
  const ArrayRef<int64_t> ranks = getRanks();
  if (ranks.empty() || ranks[0] < 0 ||
      std::ranges::adjacent_find(ranks, std::greater_equal()) != ranks.end()) {
    return emitOpError() << "needs increasing ranks, but has " << listText(ranks);
  }
  if (!llvm::all_of(*getBody(), llvm::IsaPred<TaskOp, ScheduleOp>))
    return emitOpError("holds only tasks and schedules");
  return success();
}

LogicalResult TaskOp::verify() {
  const bool isScheduled = !(*this)->getBlock()->getOps<ScheduleOp>().empty();
  if (isScheduled || getLabel() == kTrainTask || getLabel() == kEvalTask) return success();
  return emitOpError() << R"(must be "train" or "eval" if no schedule calls it, but is )"
                       << getLabelAttr();
}

LogicalResult RankConstantOp::verify() {
  const size_t ranks = (*this)->getParentOfType<RankClassOp>().getRanks().size();
  if (getValues().size() == ranks) return success();
  return emitOpError() << "needs a value for each of the class's " << ranks << " ranks";
}

LogicalResult DynamicSliceOp::verify() { return verifyResized(*this, /*grows=*/false); }

nn::Lanes DynamicSliceOp::emitElement(nn::ElementEmitter& emitter,
                                      ArrayRef<nn::Index> coordinates) {
  const int64_t slack = shapeOf(getInput())[getDim()] - getType().getDimSize(getDim());
  SmallVector<nn::Index> source(coordinates);
  source[getDim()] =
      source[getDim()] + emitter.space().data(emitter.load(getStart(), {}, {}).value(), slack + 1);
  return emitter.load(getInput(), nn::linearize(source, shapeOf(getInput())), {});
}

LogicalResult DynamicPadOp::verify() { return verifyResized(*this, /*grows=*/true); }

nn::Lanes DynamicPadOp::emitElement(nn::ElementEmitter& emitter, ArrayRef<nn::Index> coordinates) {
  const int64_t size = shapeOf(getInput())[getDim()];
  const int64_t slack = getType().getDimSize(getDim()) - size;
  const nn::Index start = emitter.space().data(emitter.load(getStart(), {}, {}).value(), slack + 1);
  SmallVector<nn::Index> source(coordinates);
  source[getDim()] = source[getDim()] + (start * -1);
  const nn::Lanes position = emitter.valueOf(source[getDim()]);
  return emitter.load(getInput(), nn::linearize(source, shapeOf(getInput())),
                      (position >= 0) & (position < emitter.integer(size)));
}

LogicalResult ScheduleOp::verify() {
  const int64_t count = llvm::range_size((*this)->getBlock()->getOps<TaskOp>());
  const auto isBelow = [](int64_t bound) {
    return [bound](int64_t index) { return index >= 0 && index < bound; };
  };
  if (getTasks().size() == getMicroBatches().size() && llvm::all_of(getTasks(), isBelow(count)) &&
      llvm::all_of(getMicroBatches(), isBelow(dist::kMaxRanks))) {
    return success();
  }
  return emitOpError() << "needs one of the " << count << " tasks and a micro-batch for each call";
}

LogicalResult StartOp::verify() {
  if (!getResult().hasOneUse() || !isa<WaitOp, StoreOp>(*getResult().user_begin())) {
    return emitOpError("needs one exec.wait as its only user");
  }
  if (getReduction() == nn::Reduction::Avg) return emitOpError("cannot average; sum, then divide");
  if (getKind() == Collective::SendRecv) return verifyPieces(*this);
  if (!getGroups() || !getCounts() || getPieces() || getGroupsAttr().getType().getRank() != 2) {
    return emitOpError("needs a row of ranks per group, and counts, but no pieces");
  }
  const ArrayRef<int64_t> counts = getCountsAttr();
  const int64_t members = getGroupsAttr().getType().getDimSize(1);
  const int64_t total = sumOf(counts);
  const int64_t source = elementsIn(getSource());
  const int64_t result = elementsIn(getResult());
  const int64_t listed = std::ssize(counts);
  bool fits = listed == members * members && source <= total && result <= total;
  if (getKind() == Collective::AllReduce) {
    fits = listed == 1 && source == total && result == total;
  } else if (getKind() != Collective::AllToAll) {
    const bool gathers = getKind() == Collective::AllGather;
    fits = listed == members && (gathers ? result : source) == total &&
           llvm::is_contained(counts, gathers ? source : result);
  }
  if (fits) return success();
  return emitOpError() << "has counts " << listText(counts) << ", which do not turn " << source
                       << " elements into " << result << " among " << members << " ranks";
}

LogicalResult WaitOp::verify() {
  if (getPending().getDefiningOp<StartOp>()) return success();
  return emitOpError("needs the result of an exec.start");
}

int64_t MatrixAccess::span() const {
  int64_t last = ((rows - 1) * rowStride) + ((columns - 1) * columnStride);
  for (auto [size, stride] : llvm::zip_equal(sizes, batchStrides)) last += (size - 1) * stride;
  return last + 1;
}

std::array<MatrixAccess, 3> MatmulOp::getAccesses() {
  const ArrayRef<int64_t> batch = getSizes().drop_back(3);
  const ArrayRef<int64_t> mnk = getSizes().take_back(3);
  const auto access = [&](ArrayRef<int64_t> listed, int64_t rows, int64_t columns) {
    return MatrixAccess{listed[0],    batch,   listed.slice(1, batch.size()),
                        rows,         columns, listed[batch.size() + 1],
                        listed.back()};
  };
  return {access(getLhsAccess(), mnk[0], mnk[2]), access(getRhsAccess(), mnk[2], mnk[1]),
          access(getResultAccess(), mnk[0], mnk[1])};
}

LogicalResult MatmulOp::verify() {
  for (const ArrayRef<int64_t> listed : {getLhsAccess(), getRhsAccess(), getResultAccess()}) {
    if (getSizes().size() < 3 || listed.size() != getSizes().size() ||
        *llvm::min_element(listed) < 0 || *llvm::min_element(getSizes()) < 1) {
      return emitOpError("needs positive sizes, and for each tensor an offset and a stride per ")
             << "dimension, none negative";
    }
  }
  if (const int64_t n = getAccesses()[2].columns; getBias() && elementsIn(getBias()) != n) {
    return emitOpError() << "needs a bias of " << n << " elements";
  }
  const std::array<Value, 3> tensors{getLhs(), getRhs(), getResult()};
  for (auto [access, tensor] : llvm::zip_equal(getAccesses(), tensors)) {
    if (access.offset + access.span() > elementsIn(tensor)) {
      return emitOpError() << "reaches past the end of a " << tensor.getType();
    }
  }
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection& symbols) {
  Operation* kernel = symbols.lookupNearestSymbolFrom(*this, getKernel());
  if (!kernel) return emitOpError() << "names " << getKernel() << ", which does not exist";
  auto function = dyn_cast<func::FuncOp>(kernel);
  const auto type = FunctionType::get(getContext(), getOperandTypes(), getResultTypes());
  if (!function || function.getFunctionType() == type) return success();
  return emitOpError() << "calls a kernel of type " << function.getFunctionType();
}

LogicalResult ViewOp::verify() {
  const auto offset = static_cast<int64_t>(getOffset());
  if (offset >= 0 && offset <= elementsIn(getInput()) - elementsIn(getResult())) return success();
  return emitOpError() << "reaches outside its input's " << elementsIn(getInput()) << " elements";
}

LogicalResult IndexCheckOp::verify() { return nn::verifyResultShape(*this, {2}); }

}  // namespace meshwright::exec
