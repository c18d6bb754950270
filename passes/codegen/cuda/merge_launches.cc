// Replaces launches that are marked to run together by one. Each kernel gets a range of its blocks,
// and launches of the same kernel share its code and differ in their pointers.
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/describe_kernels.h"
#include "passes/codegen/in_place.h"
#include "passes/codegen/offsets.h"

namespace meshwright::cuda {
namespace {

using nn::Lanes;

int64_t numberOn(Operation* entry, StringRef name) {
  return entry->getAttrOfType<IntegerAttr>(name).getInt();
}

/// Whether `writer` writes memory that `other` uses.
bool disturbs(exec::LaunchOp writer, exec::LaunchOp other) {
  return llvm::any_of(writer.getOutputs(), [&](Value result) {
    const auto overlaps = [&](Value used) {
      return offsetOf(result) < offsetOf(used) + bytesIn(used) &&
             offsetOf(used) < offsetOf(result) + bytesIn(result);
    };
    return llvm::any_of(other.getOutputs(), overlaps) ||
           llvm::any_of(llvm::map_range(other.getInputs(), ownerOf), overlaps);
  });
}

int64_t bytesOf(LLVM::GlobalOp array) {
  const auto type = cast<LLVM::LLVMArrayType>(array.getGlobalType());
  auto lanes = dyn_cast<VectorType>(type.getElementType());
  return static_cast<int64_t>(type.getNumElements()) * (lanes ? lanes.getNumElements() : 1) *
         byteWidthOf(getElementTypeOrSelf(type.getElementType()));
}

/// The launches of one kernel. For each, where its operands are among those of the merged launch.
struct Part {
  LLVM::LLVMFuncOp entry;
  SmallVector<Shape> members;

  int64_t blocksEach() const { return numberOn(entry, exec::kWorkItemsAttr); }
};

/// The pointers of the launch with that number among `members`, which count from `first`.
SmallVector<Value> pointersOf(ThreadBlock& block, Lanes number, ArrayRef<Shape> members,
                              int64_t first) {
  if (members.size() == 1) {
    return llvm::map_to_vector(members[0], [&](int64_t place) { return block.operand(place); });
  }
  ImplicitLocOpBuilder& builder = number.builder();
  const int64_t half = std::ssize(members) / 2;
  const SmallVector<Type> types(members[0].size(), block.operand(0).getType());
  auto choice = builder.create<scf::IfOp>(
      types, (number < number.emitter().integer(first + half)).value(), /*withElseRegion=*/true);
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(choice.thenBlock());
  builder.create<scf::YieldOp>(pointersOf(block, number, members.take_front(half), first));
  builder.setInsertionPointToEnd(choice.elseBlock());
  builder.create<scf::YieldOp>(pointersOf(block, number, members.drop_front(half), first + half));
  return choice.getResults();
}

class Merger {
 public:
  explicit Merger(ModuleOp kernels) : kernels_(kernels), symbols_(kernels) {}

  LogicalResult mergeIn(exec::TaskOp task) {
    SmallVector<SmallVector<exec::LaunchOp>> batches;
    for (exec::LaunchOp launch : task.getOps<exec::LaunchOp>()) {
      if (!launch->removeAttr(kBesideAttr) || batches.empty() || !mayJoin(batches.back(), launch)) {
        batches.emplace_back();
      }
      batches.back().push_back(launch);
    }
    for (MutableArrayRef<exec::LaunchOp> batch : batches) {
      if (batch.size() == 1) {
        launched_.insert(entryOf(batch[0]));
      } else if (failed(merge(batch))) {
        return failure();
      }
    }
    return success();
  }

  void finish() {
    describeMergedKernels(kernels_, contents_);
    for (Operation* entry : copied_) {
      if (!launched_.contains(entry)) entry->erase();
    }
  }

 private:
  LLVM::LLVMFuncOp entryOf(exec::LaunchOp launch) const {
    return symbols_.lookup<LLVM::LLVMFuncOp>(launch.getKernel().getLeafReference());
  }

  bool isMergeable(exec::LaunchOp launch) const {
    const LLVM::LLVMFuncOp entry = entryOf(launch);
    return launch->getDiscardableAttrDictionary().size() == 1 &&
           launch->hasAttr(exec::kOffsetsAttr) &&
           numberOn(entry, exec::kThreadsAttr) == ThreadBlock::kThreads &&
           numberOn(entry, exec::kWorkItemsAttr) > 0;
  }

  /// The memory plan may have let a result replace what another launch reads.
  bool mayJoin(ArrayRef<exec::LaunchOp> batch, exec::LaunchOp launch) const {
    return launch->getPrevNode() == batch.back() && isMergeable(batch[0]) && isMergeable(launch) &&
           llvm::none_of(batch, [&](exec::LaunchOp other) {
             return disturbs(launch, other) || disturbs(other, launch);
           });
  }

  LogicalResult merge(MutableArrayRef<exec::LaunchOp> batch) {
    llvm::MapVector<Value, int64_t> inputs;
    for (exec::LaunchOp launch : batch) {
      for (const Value input : launch.getInputs()) inputs.try_emplace(input, inputs.size());
    }
    SmallVector<Value> results;
    llvm::MapVector<Operation*, Part> byEntry;
    for (exec::LaunchOp launch : batch) {
      Part& part = byEntry.try_emplace(entryOf(launch), Part{entryOf(launch)}).first->second;
      Shape& places = part.members.emplace_back();
      for (const Value input : launch.getInputs()) places.push_back(inputs[input]);
      for (const Value result : launch.getOutputs()) {
        places.push_back(static_cast<int64_t>(inputs.size() + results.size()));
        results.push_back(result);
      }
    }
    // Kernels of few blocks come first, and run in the shadow of the others.
    auto parts = llvm::to_vector(llvm::make_second_range(byEntry));
    std::ranges::stable_sort(parts, {}, &Part::blocksEach);
    const Location place = std::ranges::max_element(batch, {}, [&](exec::LaunchOp launch) {
                             return numberOn(entryOf(launch), exec::kWorkItemsAttr) *
                                    numberOn(entryOf(launch), exec::kItemCostAttr);
                           })->getLoc();
    const FailureOr<StringAttr> name = entryFor(parts, inputs.size() + results.size(), place);
    if (failed(name)) return failure();

    OpBuilder builder(batch[0]);
    auto merged = builder.create<exec::LaunchOp>(
        place, ValueRange(results).getTypes(),
        SymbolRefAttr::get(kernels_.getSymNameAttr(), FlatSymbolRefAttr::get(*name)),
        llvm::to_vector(llvm::make_first_range(inputs)));
    merged->setAttr(exec::kOffsetsAttr,
                    builder.getDenseI64ArrayAttr(llvm::map_to_vector(results, offsetOf)));
    for (auto [before, now] : llvm::zip_equal(results, merged.getOutputs())) {
      before.replaceAllUsesWith(now);
    }
    for (exec::LaunchOp launch : batch) launch.erase();
    return success();
  }

  FailureOr<StringAttr> entryFor(MutableArrayRef<Part> parts, size_t operands, Location place) {
    auto builder = ImplicitLocOpBuilder::atBlockEnd(place, kernels_.getBody());
    SmallVector<Attribute> signature;
    SmallVector<StringAttr> contents;
    for (Part& part : parts) {
      signature.push_back(part.entry.getSymNameAttr());
      for (const Shape& places : part.members) {
        signature.push_back(builder.getDenseI64ArrayAttr(places));
        contents.push_back(part.entry.getSymNameAttr());
      }
    }
    StringAttr& name = names_[builder.getArrayAttr(signature)];
    if (name) return name;
    name = builder.getStringAttr("batch" + Twine(names_.size() - 1));
    contents_.emplace_back(name, contents);

    nn::IndexSpace space;
    LaneEmitter emitter(builder, space);
    ThreadBlock block(emitter, name, operands);
    // Without this, ptxas may spill a few registers to fit more blocks.
    builder.getInsertionBlock()->getParentOp()->setAttr("nvvm.minctasm",
                                                        builder.getI32IntegerAttr(1));
    int64_t sharedBytes = 0;
    for (const Part& part : parts) sharedBytes = std::max(sharedBytes, layOutShared(part));
    const Value shared =
        sharedBytes > 0 ? block.share(builder.getI8Type(), sharedBytes).pointer() : nullptr;
    int64_t blocks = 0;
    int64_t cost = 0;
    for (Part& part : parts) {
      const int64_t count = part.blocksEach() * std::ssize(part.members);
      const Lanes own = block.block() - emitter.integer(blocks);
      emitter.when((own >= 0) & (own < emitter.integer(count)), [&] {
        const auto [member, number] = divide(own, part.blocksEach());
        copyCode(part.entry, number, pointersOf(block, member, part.members, 0), shared);
      });
      blocks += count;
      cost += count * numberOn(part.entry, exec::kItemCostAttr);
    }
    block.setGrid(blocks, ThreadBlock::kThreads, ceilDiv(cost, blocks));
    if (failed(block.finish())) return failure();
    return name;
  }

  /// A block runs one kernel, so all use the same shared memory. Returns the bytes that this needs.
  int64_t layOutShared(Part part) {
    int64_t end = 0;
    part.entry.walk([&](LLVM::AddressOfOp address) {
      sharedOffsets_[address.getGlobalNameAttr()] = end;
      const int64_t bytes = bytesOf(symbols_.lookup<LLVM::GlobalOp>(address.getGlobalName()));
      end += static_cast<int64_t>(llvm::alignTo(bytes, ThreadBlock::kSharedAlignment));
    });
    return end;
  }

  void copyCode(LLVM::LLVMFuncOp entry, Lanes number, ArrayRef<Value> pointers, Value shared) {
    copied_.insert(entry);
    ImplicitLocOpBuilder& builder = number.builder();
    IRMapping copies;
    copies.map(entry.getArguments(), pointers);
    for (Operation& op : entry.front().without_terminator()) {
      if (isa<gpu::BlockIdOp>(op)) {
        copies.map(op.getResult(0),
                   builder.create<arith::IndexCastOp>(builder.getIndexType(), number.value()));
        continue;
      }
      builder.clone(op, copies)->walk([&](LLVM::AddressOfOp address) {
        const auto offset = static_cast<int32_t>(sharedOffsets_.at(address.getGlobalNameAttr()));
        const Value within = OpBuilder(address).create<LLVM::GEPOp>(
            address.getLoc(), shared.getType(), builder.getI8Type(), shared,
            ArrayRef<LLVM::GEPArg>(offset));
        if (isa<LLVM::AddressOfOp>(op)) copies.map(op.getResult(0), within);
        address.replaceAllUsesWith(within);
        address.erase();
      });
    }
  }

  ModuleOp kernels_;
  SymbolTable symbols_;
  DenseMap<Attribute, StringAttr> names_;
  DenseMap<Attribute, int64_t> sharedOffsets_;
  SmallVector<MergedKernel> contents_;
  DenseSet<Operation*> copied_;
  DenseSet<Operation*> launched_;
};

}  // namespace

LogicalResult mergeLaunches(ModuleOp module) {
  Merger merger(exec::kernelModuleOf(module));
  for (exec::TaskOp task : exec::tasksOf(module)) {
    if (failed(merger.mergeIn(task))) return failure();
  }
  merger.finish();
  return success();
}

}  // namespace meshwright::cuda
