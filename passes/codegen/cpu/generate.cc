// Replaces each kernel by a function of loops and vector code, with the runtime's signature.
#include <bit>

#include "dialects/exec/ops.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/cpu/emitter.h"
#include "passes/codegen/cpu/target.h"
#include "passes/codegen/fusion/schedule.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/tracer.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = CpuEmitter::Carried;

constexpr int64_t kMapChunk = 4096;
constexpr int64_t kScatterChunk = 1024;
// Vectors wider than a register give a reduction independent chains of additions.
constexpr int64_t kRowRegisters = 2;
constexpr int64_t kColumnRegisters = 4;

/// Sums run in float64. Terms that cancel, such as an L1 loss's gradients, then give an exact zero
/// and not noise, which AdamW would turn into a step.
Type accumulatorOf(nn::ReduceOp op) {
  const Type element = op.getType().getElementType();
  return element.isF32() && op.getKind() == nn::Reduction::Sum ? Float64Type::get(op.getContext())
                                                               : element;
}

Lanes accumulate(nn::ReduceOp op, Lanes total, Lanes value) {
  return combine(op.getKind(), total, convert(value, total.elementType()));
}

Lanes finish(nn::ReduceOp op, Lanes total) { return convert(total, op.getType().getElementType()); }

class KernelGenerator {
 public:
  KernelGenerator(func::FuncOp kernel, const Schedule& schedule, int64_t lanes)
      : kernel_(kernel),
        schedule_(schedule),
        lanes_(lanes),
        builder_(kernel.getLoc(), kernel),
        emitter_(builder_, space_) {}

  void run() {
    beginFunction();
    const Value first = schedule_.loops[0].stages[0];
    if (schedule_.rows == 0) {
      setWork(0, 0);
    } else if (schedule_.kind == Schedule::Kind::Map) {
      emitMap();
    } else if (schedule_.kind == Schedule::Kind::Rows) {
      emitRows();
    } else if (schedule_.kind == Schedule::Kind::Columns) {
      emitColumns(first.getDefiningOp<nn::ReduceOp>());
    } else if (schedule_.kind == Schedule::Kind::Scatter) {
      emitScatter(first.getDefiningOp<nn::ScatterAddOp>());
    } else {
      emitScan(first.getDefiningOp<nn::CumsumOp>());
    }
    builder_.create<LLVM::ReturnOp>(ValueRange());
  }

 private:
  void beginFunction() {
    const Type pointer = builder_.getType<LLVM::LLVMPointerType>();
    const Type i64 = builder_.getI64Type();
    function_ = builder_.create<LLVM::LLVMFuncOp>(
        kernel_.getName(),
        LLVM::LLVMFunctionType::get(builder_.getType<LLVM::LLVMVoidType>(), {pointer, i64, i64}));
    builder_.setInsertionPointToEnd(function_.addEntryBlock(builder_));
    SmallVector<Value> operands(kernel_.getArguments());
    llvm::append_range(operands, kernel_.front().getTerminator()->getOperands());
    for (auto [position, tensor] : llvm::enumerate(operands)) {
      const Value entry =
          builder_.create<LLVM::GEPOp>(pointer, pointer, function_.getArgument(0),
                                       ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(position)));
      emitter_.place(tensor, builder_.create<LLVM::LoadOp>(pointer, entry));
    }
  }

  void setWork(int64_t items, int64_t cost) {
    function_->setAttr(exec::kWorkItemsAttr, builder_.getI64IntegerAttr(items));
    function_->setAttr(exec::kItemCostAttr, builder_.getI64IntegerAttr(cost));
  }

  void forItems(int64_t items, int64_t cost, function_ref<void(Value)> body) {
    setWork(items, cost);
    emitter_.forRange(function_.getArgument(1), function_.getArgument(2), body);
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
                 function_ref<void(const Index&, std::optional<CpuEmitter::Chunk>)> inItem) {
    const auto chunks = static_cast<int64_t>(llvm::divideCeil(extent, length));
    forItems(elementsIn(outer) * chunks, std::min(extent, length) * depth, [&](Value item) {
      if (chunks == 1) return inItem(emitter_.unflatten(item, outer), std::nullopt);
      const Lanes number(emitter_, item);
      const Lanes count = emitter_.integer(chunks);
      const Value chunk = nn::emit<arith::RemUIOp>(number, count).value();
      inItem(emitter_.unflatten(nn::emit<arith::DivUIOp>(number, count).value(), outer),
             CpuEmitter::Chunk{chunk, length});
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
      emitter_.forLanes(nest.back(), width, {}, iterate, chunk);
    });
  }

  SmallVector<Shape> refine(const Schedule::Loop& loop, int64_t length) {
    return refineLoops(kernel_.getContext(), {schedule_.rows, length},
                       [&](nn::ElementEmitter& tracer, ArrayRef<Index> at) {
                         for (const Value stage : loop.stages) {
                           stageElement(tracer, stage, schedule_.rows, at[0], at[1]);
                         }
                       });
  }

  /// One iteration of a loop. Every load comes before any store, so a result may replace an input.
  Carried emitStages(const Schedule::Loop& loop, const Index& row, const Index& column,
                     Carried totals) {
    SmallVector<std::pair<Value, Lanes>> computed;
    auto* total = totals.begin();
    for (const Value stage : loop.stages) {
      const Lanes value = stageElement(emitter_, stage, schedule_.rows, row, column);
      if (auto reduction = stage.getDefiningOp<nn::ReduceOp>()) {
        *total = accumulate(reduction, *total, value);
        ++total;
      } else {
        emitter_.hold(stage, value);
        computed.emplace_back(stage, value);
      }
    }
    for (auto [stage, value] : computed) {
      if (emitter_.isPlaced(stage)) emitter_.store(stage, (row * loop.length) + column, value);
      if (loop.length > 1 || schedule_.kind == Schedule::Kind::Map) emitter_.hold(stage, {});
    }
    return totals;
  }

  void emitMap() {
    const Schedule::Loop& loop = schedule_.loops[0];
    const Shape nest = refine(loop, 1)[0];
    forVectors(nest, widthFor(nest.back(), 1), kMapChunk, 1,
               [&](const Index& flat) { emitStages(loop, flat, {}, {}); });
  }

  Lanes identityOf(nn::ReduceOp op, int64_t width) {
    const TypedAttr identity = nn::identityOf(op.getKind(), accumulatorOf(op));
    return emitter_.widen(emitter_.constant(identity), width);
  }

  void emitRows() {
    struct Scratch {
      Value stage;
      Value memory;
      int64_t length;
    };
    SmallVector<Scratch> scratch;
    int64_t cost = 0;
    for (const Schedule::Loop& loop : schedule_.loops) {
      cost += loop.length;
      for (const Value stage : loop.stages) {
        if (elementsIn(stage) == schedule_.rows || emitter_.isPlaced(stage) ||
            !schedule_.isReadByLaterLoop(stage)) {
          continue;
        }
        const Value memory = builder_.create<LLVM::AllocaOp>(
            builder_.getType<LLVM::LLVMPointerType>(), builder_.getI8Type(),
            emitter_.integer(bytesIn(stage) / schedule_.rows).value(), /*alignment=*/64);
        scratch.push_back({stage, memory, loop.length});
      }
    }
    forItems(schedule_.rows, cost, [&](Value row) {
      // Shifted back by the rows before, so that a row's scratch is indexed like the whole tensor.
      for (const auto& [stage, memory, length] : scratch) {
        const Lanes shift = Lanes(emitter_, row) * emitter_.integer(-length);
        emitter_.place(stage,
                       emitter_.address(memory, typeOf(stage).getElementType(), shift.value()));
      }
      for (const Schedule::Loop& loop : schedule_.loops) emitRowLoop(loop, row);
    });
  }

  void emitRowLoop(const Schedule::Loop& loop, Value item) {
    SmallVector<nn::ReduceOp> reductions;
    for (const Value stage : loop.stages) {
      if (auto reduction = stage.getDefiningOp<nn::ReduceOp>()) reductions.push_back(reduction);
    }
    const SmallVector<Shape> nests = refine(loop, loop.length);
    const Index row = emitter_.unflatten(item, nests[0]);
    const int64_t extent = nests[1].back();
    const int64_t width = widthFor(extent, reductions.empty() ? 1 : kRowRegisters);
    Carried totals =
        llvm::map_to_vector(reductions, [&](auto op) { return identityOf(op, width); });
    totals = emitter_.forEach(
        ArrayRef(nests[1]).drop_back(), totals, [&](const Index& outer, Carried sums) {
          return emitter_.forLanes(
              extent, width, std::move(sums), [&](const Index& lane, Carried each) {
                return emitStages(loop, row, (outer * extent) + lane, std::move(each));
              });
        });
    for (auto [reduction, lanes] : llvm::zip_equal(reductions, totals)) {
      const Lanes total = finish(reduction, emitter_.combineLanes(reduction.getKind(), lanes));
      emitter_.hold(reduction, total);
      if (emitter_.isPlaced(reduction)) emitter_.store(reduction, row, total);
    }
  }

  void emitColumns(nn::ReduceOp op) {
    const SmallVector<Shape> nests = refine(schedule_.loops[0], reducedCount(op));
    const int64_t width = widthFor(nests[0].back(), kColumnRegisters);
    forVectors(nests[0], width, width, reducedCount(op), [&](const Index& kept) {
      const auto add = [&](const Index& along, const Carried& total) -> Carried {
        return {accumulate(op, total[0], stageElement(emitter_, op, 1, kept, along))};
      };
      const Lanes total = emitter_.forEach(nests[1], {identityOf(op, width)}, add)[0];
      emitter_.store(op, kept, finish(op, total));
    });
  }

  Lanes zeroOf(Value tensor) {
    return emitter_.constant(nn::scalarAttr(typeOf(tensor).getElementType(), 0));
  }

  void emitScan(nn::CumsumOp op) {
    const ScanShape shape = ScanShape::of(op);
    const int64_t width = widthFor(shape.inner, 1);
    forChunks(shape.outer, shape.inner, width, shape.length, [&](const Index& slab, auto chunk) {
      const auto scan = [&](const Index& column, const Carried&) {
        const auto add = [&](const Index& step, const Carried& before) -> Carried {
          const Index flat = shape.at(slab, step, column);
          const Lanes total = before[0] + emitter_.element(op.getInput(), flat);
          emitter_.store(op, flat, total);
          return {total};
        };
        emitter_.forEach(shape.length, {emitter_.widen(zeroOf(op), width)}, add);
        return Carried();
      };
      emitter_.forLanes(shape.inner, width, {}, scan, chunk);
    });
  }

  /// An item owns some columns and adds to them in index order, so threads never meet.
  void emitScatter(nn::ScatterAddOp op) {
    const ScatterShape shape = ScatterShape::of(op);
    const int64_t depth = shape.bound + shape.updates;
    forChunks(shape.outer, shape.inner, kScatterChunk, depth, [&](const Index& slab, auto chunk) {
      const auto writeRow = [&](const Index& row, function_ref<Lanes(const Index&)> valueAt) {
        const auto write = [&](const Index& column, const Carried&) {
          emitter_.store(op, shape.at(slab, row, column), valueAt(column));
          return Carried();
        };
        return emitter_.forLanes(shape.inner, widthFor(shape.inner, 1), {}, write, chunk);
      };
      emitter_.forEach(shape.bound, {}, [&](const Index& row, const Carried&) {
        return writeRow(row, [&](const Index&) { return zeroOf(op); });
      });
      emitter_.forEach(shape.updates, {}, [&](const Index& update, const Carried&) {
        const Index row = shape.target(emitter_, op, slab, update);
        return writeRow(row, [&](const Index& column) {
          const Lanes before = emitter_.load(op, shape.at(slab, row, column), {});
          return before + shape.addend(emitter_, op, slab, update, column);
        });
      });
    });
  }

  func::FuncOp kernel_;
  const Schedule& schedule_;
  int64_t lanes_;
  ImplicitLocOpBuilder builder_;
  nn::IndexSpace space_;
  CpuEmitter emitter_;
  LLVM::LLVMFuncOp function_;
};

}  // namespace

LogicalResult generateCpuKernels(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  const CpuTarget target = CpuTarget::of(kernels).value_or(CpuTarget::host());
  target.record(kernels);
  for (func::FuncOp kernel : llvm::to_vector(kernels.getOps<func::FuncOp>())) {
    const std::optional<Schedule> schedule = scheduleOf(kernel);
    if (!schedule) return failure();
    KernelGenerator(kernel, *schedule, target.lanes()).run();
    kernel.erase();
  }
  return success();
}

}  // namespace meshwright
