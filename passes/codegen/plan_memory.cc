// Gives every value a place in its rank's arena. Named tensors and constants have fixed places,
// which their producers write directly wherever that is safe; the rest share what follows.
#include "dialects/exec/ops.h"
#include "passes/codegen/arena.h"
#include "passes/codegen/buffers.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/in_place.h"
#include "passes/codegen/packing.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"
#include "passes/update/own_parts.h"

namespace meshwright {
namespace {

constexpr int64_t kCacheLine = 64;

class ClassMemory {
 public:
  ClassMemory(InPlace& kernels, int64_t alignment) : kernels_(kernels), fixed_(alignment) {}

  void plan(exec::RankClassOp ranks) {
    placeBuffers(ranks, fixed_,
                 [&](Value input) { return fixedPlace(input.getDefiningOp(), input); });
    ranks.walk([&](exec::JoinOp join) { placeStack(join); });
    for (auto task : ranks.getOps<exec::TaskOp>()) placeFixedValues(task);
    int64_t size = fixed_.size();
    for (auto task : ranks.getOps<exec::TaskOp>()) {
      size = std::max(size, fixed_.size() + placeTemporaries(*task.getBody()));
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

  /// If one of the parameters has a place already, the join remains a copy.
  void placeStack(exec::JoinOp join) {
    if (!join->hasAttr(kStackAttr)) return;
    const auto keys = llvm::map_to_vector(join.getInputs(), [](Value input) {
      Operation* source = input.getDefiningOp();
      return std::pair<OperationName, Attribute>(source->getName(), exec::labelOf(source));
    });
    if (llvm::none_of(keys, [&](const auto& key) { return places_.contains(key); })) {
      int64_t place = fixed_.allocate(bytesIn(join));
      for (auto [key, input] : llvm::zip_equal(keys, join.getInputs())) {
        places_[key] = std::exchange(place, place + bytesIn(input));
      }
    }
    const int64_t first = places_.lookup(keys[0]);
    for (int64_t place = first; auto [key, input] : llvm::zip_equal(keys, join.getInputs())) {
      if (places_.lookup_or(key, -1) != std::exchange(place, place + bytesIn(input))) return;
    }
    offsets_[join] = first;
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
    // Making a fill again moves half of what a copy of it would.
    auto fill = operand.get().getDefiningOp<exec::LaunchOp>();
    if (fill && fill.getInputs().empty() && fill->getNumResults() == 1 &&
        offsets_.contains(fill->getResult(0))) {
      operand.set(OpBuilder(operand.getOwner()).clone(*fill)->getResult(0));
    }
    if (mustCopy || !isPlaceable(operand.get())) copyOperand(operand.getOwner(), operand);
    offsets_[ownerOf(operand.get())] = offset;
  }

  void placeFixedValues(exec::TaskOp task) {
    SmallVector<std::pair<OpOperand*, Value>> updates;  // A new value, and the old one.
    DenseMap<int64_t, Value> loaded;
    for (Operation& op : task.getOps()) {
      if (isa<nn::Source, nn::ConstantOp, exec::RankConstantOp, exec::IndexCheckOp>(op)) {
        offsets_[op.getResult(0)] = fixedPlace(&op, op.getResult(0));
      } else if (isTransient(&op)) {
        offsets_[op.getResult(0)] = 0;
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
      // Unlike moveBefore, this does not have the whole block numbered again.
      next->getOwner()->remove();
      task.getBody()->push_back(next->getOwner());
      if (!kernels_.canReplace(cast<OpResult>(ownerOf(next->get())), before)) {
        copyOperand(next->getOwner(), *next);
      }
      const int64_t place = offsets_.at(before);
      offsets_[ownerOf(next->get())] = place;
      const OpResult part = partWrittenInPlace(next->get(), before, kernels_);
      if (part && isPlaceable(part)) {
        offsets_[part] = place + shiftFor(ownerOf(next->get()).getDefiningOp());
      }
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

  /// They follow the fixed places. Returns how many bytes they span.
  int64_t placeTemporaries(Block& task) {
    DenseMap<Operation*, int64_t> moments;
    for (int64_t now = -1; Operation& op : task) {
      moments[&op] = op.hasAttr(kBesideAttr) ? now : ++now;
    }
    std::vector<Lifetime> blocks;
    DenseMap<Value, std::pair<size_t, int64_t>> places;  // A block, and bytes into it.
    DenseSet<Value> heirless;  // Those whose whole block another value can take over.
    const auto occupy = [&](OpResult result, std::optional<size_t> inherited, Operation* now) {
      if (!inherited) blocks.push_back({bytesIn(result), moments.at(now)});
      places[result] = {inherited.value_or(blocks.size() - 1), 0};
      heirless.insert(result);
      int64_t& last = blocks[places[result].first].last = moments.at(endOf(result.getOwner()));
      for (Operation* reader : readersOf(result)) last = std::max(last, moments.at(endOf(reader)));
    };
    const DenseMap<Value, Part> parts = findParts(task, fixed_.alignment());
    for (Operation& op : task) {
      for (const OpResult result : op.getResults()) {
        if (!isInstruction(&op) || offsets_.contains(result) || places.contains(result)) continue;
        if (const auto [whole, start] = parts.lookup(result); whole) {
          if (!places.contains(whole)) occupy(whole, std::nullopt, &op);
          const size_t block = places.at(whole).first;
          places[result] = {block, start};
        } else {
          const Value before = takeOver(result, heirless);
          occupy(result, before ? std::optional(places.at(before).first) : std::nullopt, &op);
        }
      }
    }
    const int64_t size = packLifetimes(blocks, fixed_.alignment());
    for (const auto& [value, place] : places) {
      const Lifetime& block = blocks[place.first];
      offsets_[value] = block.bytes == 0 ? 0 : fixed_.size() + block.offset + place.second;
    }
    for (Operation& op : task) record(&op);
    return size;
  }

  /// An operand whose memory `result` can have, which is in the cache already; or null.
  Value takeOver(OpResult result, DenseSet<Value>& heirless) {
    for (const Value operand : result.getOwner()->getOperands()) {
      const Value owner = ownerOf(operand);
      if (heirless.contains(owner) && bytesIn(owner) == bytesIn(result) &&
          kernels_.canReplace(result, owner)) {
        heirless.erase(owner);
        return owner;
      }
    }
    return nullptr;
  }

  void record(Operation* op) {
    if (op->getNumResults() == 0) return;
    if (isa<exec::ViewOp, exec::WaitOp>(op)) {
      int64_t offset = offsets_.at(op->getOperand(0));
      if (auto view = dyn_cast<exec::ViewOp>(op)) {
        offset +=
            static_cast<int64_t>(view.getOffset()) * byteWidthOf(view.getType().getElementType());
        offset += shiftFor(view);
      }
      offsets_[op->getResult(0)] = offset;
    }
    Shape offsets;
    for (const Value result : op->getResults()) offsets.push_back(offsets_.at(result));
    op->setAttr(exec::kOffsetsAttr, DenseI64ArrayAttr::get(op->getContext(), offsets));
  }

  InPlace& kernels_;
  Arena fixed_;
  DenseMap<std::pair<OperationName, Attribute>, int64_t> places_;
  DenseMap<Value, int64_t> offsets_;
};

}  // namespace

LogicalResult planMemory(ModuleOp module) {
  const ModuleOp kernelModule = exec::kernelModuleOf(module);
  if (!kernelModule)
    return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  InPlace kernels;
  if (failed(kernels.analyze(kernelModule))) return failure();
  const int64_t alignment = isForCuda(module) ? kCudaAlignment : kCacheLine;
  for (auto ranks : module.getOps<exec::RankClassOp>()) ClassMemory(kernels, alignment).plan(ranks);
  return success();
}

}  // namespace meshwright
