// Replaces each kernel by a function of loops and vector code, with the runtime's signature.
#include <bit>

#include "dialects/exec/ops.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/loops/kernel_frame.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"
#include "runtime/program/instruction_limit.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

constexpr int64_t kMapChunk = 4096;
constexpr int64_t kScatterChunk = 1024;
// Vectors wider than a register give a reduction independent chains of additions.
constexpr int64_t kRowRegisters = 2;
constexpr int64_t kColumnRegisters = 4;

class CpuKernel : KernelFrame {
 public:
  CpuKernel(func::FuncOp kernel, const Schedule& schedule, int64_t lanes)
      : KernelFrame(kernel, schedule), lanes_(lanes) {}

  void run() {
    beginFunction();
    const Value first = schedule().lead;
    if (schedule().rows == 0) {
      setWork(0, 0);
    } else if (schedule().kind == Schedule::Kind::Map) {
      emitMap();
    } else if (schedule().kind == Schedule::Kind::Rows) {
      emitRows();
    } else if (schedule().kind == Schedule::Kind::Columns) {
      emitColumns(first.getDefiningOp<nn::ReduceOp>());
    } else if (schedule().kind == Schedule::Kind::Scatter) {
      emitScatter(first.getDefiningOp<nn::ScatterAddOp>());
    } else {
      emitScan(first.getDefiningOp<nn::CumsumOp>());
    }
    builder().create<LLVM::ReturnOp>(ValueRange());
  }

 private:
  void beginFunction() {
    const Type pointer = builder().getType<LLVM::LLVMPointerType>();
    const Type i64 = builder().getI64Type();
    function_ = builder().create<LLVM::LLVMFuncOp>(
        kernel().getName(),
        LLVM::LLVMFunctionType::get(builder().getType<LLVM::LLVMVoidType>(), {pointer, i64, i64}));
    builder().setInsertionPointToEnd(function_.addEntryBlock(builder()));
    for (auto [position, tensor] : llvm::enumerate(operands())) {
      const Value entry =
          builder().create<LLVM::GEPOp>(pointer, pointer, function_.getArgument(0),
                                        ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(position)));
      emitter().place(tensor, builder().create<LLVM::LoadOp>(pointer, entry));
    }
  }

  void setWork(int64_t items, int64_t cost) {
    function_->setAttr(exec::kWorkItemsAttr, builder().getI64IntegerAttr(items));
    function_->setAttr(exec::kItemCostAttr, builder().getI64IntegerAttr(cost));
  }

  void forItems(int64_t items, int64_t cost, function_ref<void(Value)> body) {
    setWork(items, cost);
    emitter().forRange(function_.getArgument(1), function_.getArgument(2), body);
  }

  int64_t widthFor(int64_t extent, int64_t registers) const {
    while (registers > 1 && extent % (lanes_ * registers) != 0 && extent < 8 * lanes_ * registers) {
      registers /= 2;
    }
    return std::min(lanes_ * registers, static_cast<int64_t>(std::bit_ceil<uint64_t>(extent)));
  }

  /// Deals the nest out as work items: each is one chunk of the innermost loop. `inItem` gets the
  /// index of the other loops, and the chunk if there are several.
  void forChunks(ArrayRef<int64_t> outer, int64_t extent, int64_t length, int64_t depth,
                 function_ref<void(const Index&, std::optional<LaneEmitter::Chunk>)> inItem) {
    const auto chunks = static_cast<int64_t>(llvm::divideCeil(extent, length));
    forItems(elementsIn(outer) * chunks, std::min(extent, length) * depth, [&](Value item) {
      if (chunks == 1) return inItem(emitter().unflatten(item, outer), std::nullopt);
      const Lanes number(emitter(), item);
      const Lanes count = emitter().integer(chunks);
      const Value chunk = nn::emit<arith::RemUIOp>(number, count).value();
      inItem(emitter().unflatten(nn::emit<arith::DivUIOp>(number, count).value(), outer),
             LaneEmitter::Chunk{chunk, length});
    });
  }

  /// Runs `body` on every index of `nest`, in parallel, with the innermost loop in lanes.
  void forVectors(ArrayRef<int64_t> nest, int64_t width, int64_t length, int64_t depth,
                  function_ref<void(const Index&)> body) {
    forChunks(nest.drop_back(), nest.back(), length, depth, [&](const Index& outer, auto chunk) {
      const auto iterate = [&](const Index& lane, const Carried&) {
        body((outer * nest.back()) + lane);
        return Carried();
      };
      emitter().forLanes(nest.back(), width, {}, iterate, chunk);
    });
  }

  void emitMap() {
    const Schedule::Loop& loop = schedule().loops[0];
    Shape nest = refine(loop, 1)[0];
    const auto rowLength = kernel()->getAttrOfType<IntegerAttr>(kRowLengthAttr);
    if (rowLength) {
      nest.back() /= rowLength.getInt();
      if (nest.back() == 1) nest.pop_back();
      nest.push_back(rowLength.getInt());
    }
    forVectors(nest, widthFor(nest.back(), 1), rowLength ? kEpilogueColumns : kMapChunk, 1,
               [&](const Index& flat) { emitStages(loop, flat, {}, {}); });
  }

  void emitRows() {
    SmallVector<std::pair<Value, Value>> scratch;
    for (const Value stage : scratchStages()) {
      scratch.emplace_back(
          stage,
          builder().create<LLVM::AllocaOp>(
              builder().getType<LLVM::LLVMPointerType>(), builder().getI8Type(),
              emitter().integer(bytesIn(stage) / schedule().rows).value(), /*alignment=*/64));
    }
    int64_t cost = 0;
    for (const Schedule::Loop& loop : schedule().loops) cost += loop.length;
    forItems(schedule().rows, cost, [&](Value row) {
      for (auto [stage, memory] : scratch) placeRow(stage, memory, {emitter(), row});
      for (const Schedule::Loop& loop : schedule().loops) emitRowLoop(loop, row);
    });
  }

  void emitRowLoop(const Schedule::Loop& loop, Value item) {
    SmallVector<nn::ReduceOp> reductions = reductionsOf(loop);
    const SmallVector<Shape> nests = refine(loop, loop.length);
    const Index row = emitter().unflatten(item, nests[0]);
    const int64_t extent = nests[1].back();
    const int64_t width = widthFor(extent, reductions.empty() ? 1 : kRowRegisters);
    Carried totals =
        llvm::map_to_vector(reductions, [&](auto op) { return identityOf(op, width); });
    totals = emitter().forEach(
        ArrayRef(nests[1]).drop_back(), totals, [&](const Index& outer, Carried sums) {
          return emitter().forLanes(
              extent, width, std::move(sums), [&](const Index& lane, Carried each) {
                return emitStages(loop, row, (outer * extent) + lane, std::move(each));
              });
        });
    for (auto [reduction, lanes] : llvm::zip_equal(reductions, totals)) {
      const Lanes total = finish(reduction, emitter().combineLanes(reduction.getKind(), lanes));
      emitter().hold(reduction, total);
      if (emitter().isPlaced(reduction)) emitter().store(reduction, row, total);
    }
  }

  void emitColumns(nn::ReduceOp op) {
    const Schedule::Loop& loop = schedule().loops[0];
    SmallVector<nn::ReduceOp> reductions = reductionsOf(loop);
    const SmallVector<Shape> nests = refine(loop, reducedCount(op));
    const int64_t width =
        widthFor(nests[0].back(), reductions.size() > 1 ? kRowRegisters : kColumnRegisters);
    forVectors(nests[0], width, width, reducedCount(op), [&](const Index& kept) {
      const Carried totals = emitter().forEach(
          nests[1],
          llvm::map_to_vector(reductions, [&](auto each) { return identityOf(each, width); }),
          [&](const Index& along, Carried sums) {
            return emitStages(loop, kept, along, std::move(sums));
          });
      for (auto [each, total] : llvm::zip_equal(reductions, totals)) {
        emitter().store(each, kept, finish(each, total));
      }
    });
  }

  void emitScan(nn::CumsumOp op) {
    const ScanShape shape = ScanShape::of(op);
    const int64_t width = widthFor(shape.inner, 1);
    forChunks(shape.outer, shape.inner, width, shape.length, [&](const Index& slab, auto chunk) {
      const auto scan = [&](const Index& column, const Carried&) {
        emitScanRun(op, slab, column, width);
        return Carried();
      };
      emitter().forLanes(shape.inner, width, {}, scan, chunk);
    });
  }

  /// An item owns some columns and adds to them in index order, so threads never meet.
  void emitScatter(nn::ScatterAddOp op) {
    const ScatterShape shape = ScatterShape::of(op);
    const int64_t depth = shape.bound + shape.updates;
    forChunks(shape.outer, shape.inner, kScatterChunk, depth, [&](const Index& slab, auto chunk) {
      const auto writeRow = [&](const Index& row, function_ref<Lanes(const Index&)> valueAt) {
        const auto write = [&](const Index& column, const Carried&) {
          emitter().store(op, shape.at(slab, row, column), valueAt(column));
          return Carried();
        };
        return emitter().forLanes(shape.inner, widthFor(shape.inner, 1), {}, write, chunk);
      };
      startScatter([&](Filler first) {
        emitter().forEach(shape.bound, {}, [&](const Index& row, const Carried&) {
          return writeRow(row,
                          [&](const Index& column) { return first(shape.at(slab, row, column)); });
        });
      });
      emitter().forEach(shape.updates, {}, [&](const Index& update, const Carried&) {
        const Index row = shape.target(emitter(), op, slab, update);
        return writeRow(row, [&](const Index& column) {
          const Lanes before = emitter().load(op, shape.at(slab, row, column), {});
          return before + shape.addend(emitter(), op, slab, update, column);
        });
      });
    });
  }

  int64_t lanes_;
  LLVM::LLVMFuncOp function_;
};

}  // namespace

LogicalResult generateCpuKernels(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  if (const auto limit = instructionLimit(); !limit.ok()) {
    return emitError(module.getLoc(), limit.status().message());
  }
  const FailureOr<KernelTarget> chosen = KernelTarget::chosenCpu(module);
  if (failed(chosen)) return failure();
  const KernelTarget target = KernelTarget::of(kernels).value_or(*chosen);
  target.record(kernels);
  for (func::FuncOp kernel : llvm::to_vector(kernels.getOps<func::FuncOp>())) {
    const std::optional<Schedule> schedule = scheduleOf(kernel);
    if (!schedule) return failure();
    CpuKernel(kernel, *schedule, target.lanes()).run();
    kernel.erase();
  }
  return success();
}

}  // namespace meshwright
