// Gives every value a place in its rank's arena. Named tensors and constants have fixed places,
// which their producers write directly wherever that is safe; the rest share what follows.
#include "dialects/exec/ops.h"
#include "passes/codegen/arena.h"
#include "passes/codegen/buffers.h"
#include "passes/codegen/fusion/schedule.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

constexpr int64_t kCacheLine = 64;
/// What cuBLASLt's fastest kernels ask for.
constexpr int64_t kCudaAlignment = 256;

/// The value that owns the memory in which `value` lies.
Value ownerOf(Value value) {
  while (isa<exec::ViewOp, exec::WaitOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

bool isInstruction(Operation* op) {
  return isa<exec::LaunchOp, exec::MatmulOp, exec::ConvolutionOp, exec::StartOp, exec::CopyOp,
             exec::JoinOp>(op);
}

/// The op at which `op` is done with its operands and results.
Operation* endOf(Operation* op) { return isa<exec::StartOp>(op) ? *op->user_begin() : op; }

/// The instructions that read the memory of `value`.
void collectReaders(Value value, SmallVector<Operation*>& readers) {
  for (Operation* user : value.getUsers()) {
    if (isa<exec::ViewOp, exec::WaitOp>(user)) collectReaders(user->getResult(0), readers);
    if (isInstruction(user)) readers.push_back(user);
  }
}

SmallVector<Operation*> readersOf(Value owner) {
  SmallVector<Operation*> readers;
  collectReaders(owner, readers);
  return readers;
}

class Kernels {
 public:
  LogicalResult analyze(ModuleOp kernels) {
    for (auto kernel : kernels.getOps<func::FuncOp>()) {
      std::optional<Schedule> schedule = scheduleOf(kernel);
      if (!schedule) return failure();
      byName_[kernel.getSymNameAttr()] = {kernel, std::move(*schedule)};
    }
    return success();
  }

  /// Whether `result` can be written into the memory of `owner`, which is as large.
  bool canReplace(OpResult result, Value owner) {
    Operation* writer = result.getOwner();
    for (Operation* reader : readersOf(owner)) {
      if (reader != writer && !endOf(reader)->isBeforeInBlock(writer)) return false;
    }
    return llvm::all_of(writer->getOpOperands(), [&](OpOperand& operand) {
      return ownerOf(operand.get()) != owner || worksInPlace(result, operand);
    });
  }

 private:
  bool worksInPlace(OpResult result, OpOperand& operand) {
    if (auto start = dyn_cast<exec::StartOp>(result.getOwner())) {
      return start.getKind() == exec::Collective::AllReduce;
    }
    auto launch = dyn_cast<exec::LaunchOp>(result.getOwner());
    const auto entry = launch ? byName_.find(launch.getKernel().getLeafReference()) : byName_.end();
    if (entry == byName_.end()) return false;
    auto& [kernel, schedule] = entry->second;
    return schedule.mayOverwrite(
        kernel.front().getTerminator()->getOperand(result.getResultNumber()),
        kernel.getArgument(operand.getOperandNumber()));
  }

  DenseMap<StringAttr, std::pair<func::FuncOp, Schedule>> byName_;
};

class ClassMemory {
 public:
  ClassMemory(Kernels& kernels, int64_t alignment) : kernels_(kernels), fixed_(alignment) {}

  void plan(exec::RankClassOp ranks) {
    placeBuffers(ranks, fixed_);
    for (auto task : ranks.getOps<exec::TaskOp>()) placeFixedValues(task);
    int64_t size = fixed_.size();
    for (auto task : ranks.getOps<exec::TaskOp>()) {
      size = std::max(size, placeTemporaries(*task.getBody(), fixed_));
    }
    ranks.setArenaBytes(size);
  }

 private:
  /// The tasks of a class share the place of a tensor that they name or list alike.
  int64_t fixedPlace(Operation* op, Value value) {
    if (isa<exec::IndexCheckOp>(op)) return fixed_.allocate(bytesIn(value));
    const Attribute label = exec::labelOf(op);
    auto [entry, isNew] =
        places_.try_emplace({op->getName(), label ? label : op->getAttrDictionary()});
    if (isNew) entry->second = fixed_.allocate(bytesIn(value));
    return entry->second;
  }

  /// Whether an instruction writes just this value, to a place that is still free to choose.
  bool isPlaceable(Value value) const {
    const Value owner = ownerOf(value);
    return isInstruction(owner.getDefiningOp()) && bytesIn(owner) == bytesIn(value) &&
           !offsets_.contains(owner);
  }

  static void copyOperand(Operation* sink, OpOperand& operand) {
    operand.set(OpBuilder(sink).create<exec::CopyOp>(sink->getLoc(), operand.get()));
  }

  void placeResult(OpOperand& operand, int64_t offset, bool mustCopy = false) {
    if (mustCopy || !isPlaceable(operand.get())) copyOperand(operand.getOwner(), operand);
    offsets_[ownerOf(operand.get())] = offset;
  }

  void placeFixedValues(exec::TaskOp task) {
    SmallVector<std::pair<OpOperand*, Value>> updates;  // A new value, and the old one.
    DenseMap<int64_t, Value> loaded;
    for (Operation& op : task.getOps()) {
      if (isa<nn::Source, nn::ConstantOp, exec::RankConstantOp, exec::IndexCheckOp>(op)) {
        offsets_[op.getResult(0)] = fixedPlace(&op, op.getResult(0));
      } else if (isa<exec::MicroBatchOp>(op)) {
        offsets_[op.getResult(0)] = slotOffset(task, exec::kMicroBatchBuffer);
      } else if (auto load = dyn_cast<exec::LoadOp>(op)) {
        offsets_[load] = slotOffset(task, load.getBufferAttr().getInt());
        loaded[load.getBufferAttr().getInt()] = load;
      } else if (isa<nn::OutputOp, nn::MetricOp>(op)) {
        placeResult(op.getOpOperand(0), fixedPlace(&op, op.getOperand(0)));
      } else if (auto assign = dyn_cast<nn::AssignOp>(op)) {
        updates.emplace_back(&assign.getValueMutable(), assign.getState());
      } else if (auto store = dyn_cast<exec::StoreOp>(op)) {
        const int64_t buffer = store.getBufferAttr().getInt();
        if (const Value before = loaded.lookup(buffer)) {
          updates.emplace_back(&store.getValueMutable(), before);
        } else {
          // A row need not be aligned as kernels expect.
          placeResult(store.getValueMutable(), slotOffset(task, buffer),
                      store.getRows().has_value());
        }
      }
    }
    // Old values are read before any late copy writes a new one, so states can swap.
    DenseSet<Value> taken;
    for (OpOperand* next : llvm::make_first_range(updates)) {
      if (!isPlaceable(next->get()) || !taken.insert(ownerOf(next->get())).second) {
        copyOperand(next->getOwner(), *next);
      }
    }
    for (auto [next, before] : updates) {
      next->getOwner()->moveBefore(task.getBody(), task.getBody()->end());
      if (!kernels_.canReplace(cast<OpResult>(ownerOf(next->get())), before)) {
        copyOperand(next->getOwner(), *next);
      }
      const int64_t place = offsets_.at(before);
      offsets_[ownerOf(next->get())] = place;
    }
  }

  /// A join's result, and a number of bytes into it.
  using Part = std::pair<OpResult, int64_t>;

  /// The values that can be written straight into the join that reads them.
  DenseMap<Value, Part> findParts(Block& task, int64_t alignment) const {
    DenseMap<Value, Part> parts;
    for (exec::JoinOp join : task.getOps<exec::JoinOp>()) {
      if (offsets_.contains(join)) continue;
      for (int64_t start = 0; const Value input : join.getInputs()) {
        const Value owner = ownerOf(input);
        if (isPlaceable(input) && start % alignment == 0 && readersOf(owner).size() == 1 &&
            !owner.getDefiningOp<exec::JoinOp>()) {
          parts[owner] = {join->getResult(0), start};
        }
        start += bytesIn(input);
      }
    }
    return parts;
  }

  /// Returns the arena's size.
  int64_t placeTemporaries(Block& task, Arena arena) {
    DenseSet<Value> live;  // Temporaries whose memory is theirs to release.
    DenseMap<Operation*, SmallVector<Value>> dying;
    const auto place = [&](OpResult result, int64_t offset) {
      offsets_[result] = offset;
      live.insert(result);
      Operation* last = endOf(result.getOwner());
      for (Operation* reader : readersOf(result)) {
        if (last->isBeforeInBlock(endOf(reader))) last = endOf(reader);
      }
      dying[last].push_back(result);
    };
    const DenseMap<Value, Part> parts = findParts(task, arena.alignment());
    for (Operation& op : task) {
      for (const OpResult result : op.getResults()) {
        if (!isInstruction(&op) || offsets_.contains(result)) continue;
        const auto [whole, start] = parts.lookup(result);
        if (!whole) {
          place(result, claimMemory(result, live, arena));
          continue;
        }
        if (!offsets_.contains(whole)) place(whole, arena.allocate(bytesIn(whole)));
        const int64_t offset = offsets_.at(whole) + start;
        offsets_[result] = offset;
      }
      for (const Value value : dying.lookup(&op)) {
        if (live.erase(value)) arena.release(offsets_.at(value), bytesIn(value));
      }
      record(&op);
    }
    return arena.size();
  }

  /// An operand's memory, which is in the cache already, or else fresh memory.
  int64_t claimMemory(OpResult result, DenseSet<Value>& live, Arena& arena) {
    for (const Value operand : result.getOwner()->getOperands()) {
      const Value owner = ownerOf(operand);
      if (live.contains(owner) && bytesIn(owner) == bytesIn(result) &&
          kernels_.canReplace(result, owner)) {
        live.erase(owner);
        return offsets_.at(owner);
      }
    }
    return arena.allocate(bytesIn(result));
  }

  void record(Operation* op) {
    if (op->getNumResults() == 0) return;
    if (isa<exec::ViewOp, exec::WaitOp>(op)) {
      int64_t offset = offsets_.at(op->getOperand(0));
      if (auto view = dyn_cast<exec::ViewOp>(op)) {
        offset +=
            static_cast<int64_t>(view.getOffset()) * byteWidthOf(view.getType().getElementType());
      }
      offsets_[op->getResult(0)] = offset;
    }
    Shape offsets;
    for (const Value result : op->getResults()) offsets.push_back(offsets_.at(result));
    op->setAttr(exec::kOffsetsAttr, DenseI64ArrayAttr::get(op->getContext(), offsets));
  }

  Kernels& kernels_;
  Arena fixed_;
  DenseMap<std::pair<OperationName, Attribute>, int64_t> places_;
  DenseMap<Value, int64_t> offsets_;
};

}  // namespace

LogicalResult planMemory(ModuleOp module) {
  const ModuleOp kernelModule = exec::kernelModuleOf(module);
  if (!kernelModule)
    return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  Kernels kernels;
  if (failed(kernels.analyze(kernelModule))) return failure();
  const int64_t alignment = isForCuda(module) ? kCudaAlignment : kCacheLine;
  for (auto ranks : module.getOps<exec::RankClassOp>()) ClassMemory(kernels, alignment).plan(ranks);
  return success();
}

}  // namespace meshwright
