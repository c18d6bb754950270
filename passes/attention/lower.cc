// Turns a rank's tiled attention into instructions: one for the result, and one for all the
// gradients that a task needs.
#include "dialects/exec/attention.h"
#include "dialects/nn/ops/attention.h"
#include "passes/attention/placement.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

using Role = exec::AttentionRole;

/// What one instruction does.
struct Work {
  nn::Attention attention;
  Value output;  // These two are null unless the results are gradients.
  Value outputGradient;
  SmallVector<Value, 3> results;
  SmallVector<Role, 3> roles;
};

SmallVector<Work> workIn(Block& task) {
  SmallVector<Work> all;
  for (Operation& op : task) {
    if (auto forward = dyn_cast<nn::TiledAttentionOp>(op)) {
      all.push_back({nn::Attention::of(forward), {}, {}, {forward.getResult()}, {Role::Output}});
    } else if (auto grad = dyn_cast<nn::TiledAttentionGradOp>(op)) {
      const Work own{nn::Attention::of(grad), grad.getOutput(), grad.getOutputGradient()};
      const Role role = std::array{Role::QueryGradient, Role::KeyGradient,
                                   Role::ValueGradient}[grad.getPosition()];
      auto* shared = llvm::find_if(all, [&](const Work& other) {
        return other.outputGradient == own.outputGradient && other.attention == own.attention &&
               !llvm::is_contained(other.roles, role);
      });
      Work& work = shared == all.end() ? all.emplace_back(own) : *shared;
      work.results.push_back(grad.getResult());
      work.roles.push_back(role);
    }
  }
  return all;
}

/// All that read what `store` leaves. None if it is null, or if its buffer serves for more than
/// that.
SmallVector<exec::LoadOp> loadsAfter(exec::StoreOp store) {
  if (!store || !store.getEach() || store.getRows()) return {};
  auto ranks = store->getParentOfType<exec::RankClassOp>();
  const auto tasks = llvm::to_vector(ranks.getOps<exec::TaskOp>());
  const int64_t own = llvm::find(tasks, store->getParentOfType<exec::TaskOp>()) - tasks.begin();
  SmallVector<exec::LoadOp> loads;
  // Each schedule numbers its buffers itself.
  for (exec::ScheduleOp schedule : ranks.getOps<exec::ScheduleOp>()) {
    const SetVector<int64_t> called(schedule.getTasks().begin(), schedule.getTasks().end());
    if (!called.contains(own)) continue;
    for (const int64_t task : called) {
      for (Operation& op : exec::TaskOp(tasks[task]).getOps()) {
        if (&op == store || op.getAttr("buffer") != store.getBufferAttr()) continue;
        auto load = dyn_cast<exec::LoadOp>(op);
        if (!load || llvm::any_of(op.getUsers(), llvm::IsaPred<exec::StartOp>)) return {};
        loads.push_back(load);
      }
    }
  }
  return loads;
}

class Lowering {
 public:
  Lowering(const Work& work, bool forCuda)
      : work_(work), forCuda_(forCuda), builder_(work.results[0].getDefiningOp()) {
    // Earlier work may have replaced the operands.
    Operation* first = work.results[0].getDefiningOp();
    if (auto grad = dyn_cast<nn::TiledAttentionGradOp>(first)) {
      work_.attention = nn::Attention::of(grad);
      work_.output = grad.getOutput();
      work_.outputGradient = grad.getOutputGradient();
    } else {
      work_.attention = nn::Attention::of(cast<nn::TiledAttentionOp>(first));
    }
  }

  void run() {
    if (elementsIn(work_.attention.query) == 0) {
      for (Value result : work_.results)
        result.replaceAllUsesWith(builder_.fill(typeOf(result), 0));
    } else if (chooseOperands()) {
      buildInstruction();
    } else {
      buildDefinition();
    }
  }

 private:
  /// False if the target's instruction cannot take their types.
  bool chooseOperands() {
    const nn::Attention& attention = work_.attention;
    const auto narrowest = [](Value tensor) {
      const Value half = halfOf(tensor);
      return half ? half : tensor;
    };
    operands_ = {{Role::Query, narrowest(attention.query)},
                 {Role::Key, narrowest(attention.key)},
                 {Role::Value, narrowest(attention.value)}};
    const Type element = typeOf(operands_[0].second).getElementType();
    const auto differs = [&](auto each) { return typeOf(each.second).getElementType() != element; };
    if (forCuda_ && (!nn::isHalf(element) || llvm::any_of(operands_, differs))) return false;
    if (attention.mask && !nn::isFilledWith(attention.mask, 0)) {
      operands_.emplace_back(Role::Mask, attention.mask);
    }
    if (attention.kept && nn::fillOf(attention.kept).value_or(0) == 0) {
      operands_.emplace_back(Role::Kept, attention.kept);
    }
    if (!work_.outputGradient) return true;
    // These have been rounded, but may have been folded into float32 constants since.
    const auto asQuery = [&](Value tensor) -> Value {
      return forCuda_ ? convert(builder_(narrowest(tensor)), element) : narrowest(tensor);
    };
    if (forCuda_) operands_.emplace_back(Role::Output, asQuery(work_.output));
    operands_.emplace_back(Role::OutputGradient, asQuery(work_.outputGradient));
    return true;
  }

  void noteAccess(Role role, size_t position, const Placement& placement) {
    Shape access{static_cast<int64_t>(position), placement.view.offset};
    llvm::append_range(access, placement.view.strides);
    if (placement.hasDenseRows()) access.back() = 1;
    accesses_.set(exec::kAttentionRoles[static_cast<size_t>(role)],
                  builder_.getDenseI64ArrayAttr(access));
  }

  static size_t positionIn(SmallVector<Value>& tensors, Value tensor) {
    if (!llvm::is_contained(tensors, tensor)) tensors.push_back(tensor);
    return llvm::find(tensors, tensor) - tensors.begin();
  }

  void buildInstruction() {
    const nn::Attention& attention = work_.attention;
    const Shape batch = batchOf(llvm::to_vector(llvm::make_second_range(operands_)));
    SmallVector<Value> inputs;
    for (const auto& [role, matrices] : operands_) {
      const bool mayBeTransposed = !forCuda_ && role != Role::Mask && role != Role::Kept;
      const Placement source = sourceOf(matrices, batch, [&](const Placement& each) {
        return each.hasDenseRows() || (mayBeTransposed && each.hasDenseColumns());
      });
      noteAccess(role, positionIn(inputs, source.tensor), source);
    }
    const SmallVector<Destination> destinations = destinationsOf(work_.results, batch);
    SmallVector<Value> written;
    for (auto [role, destination] : llvm::zip_equal(work_.roles, destinations)) {
      const Placement& placement = destination.placement;
      noteAccess(role, inputs.size() + positionIn(written, placement.tensor), placement);
    }
    SmallVector<Type> types(ValueRange(written).getTypes());
    const int64_t queries = shapeOf(attention.query).drop_back().back();
    if (forCuda_ && work_.outputGradient) {
      const Shape sizes = nn::joined(batch, {3, queries});
      noteAccess(Role::Statistics, inputs.size() + types.size(),
                 {nullptr, sizes, nn::Strides::rowMajor(sizes)});
      types.push_back(RankedTensorType::get(sizes, builder_.getF32Type()));
    }
    const Shape sizes =
        nn::joined(batch, {queries, shapeOf(attention.key).drop_back().back(),
                           shapeOf(attention.key).back(), shapeOf(attention.value).back()});
    auto op = builder_.create<exec::AttentionOp>(
        types, inputs, sizes, accesses_.getDictionary(builder_.getContext()),
        APFloat(attention.scale), attention.causal, attention.zeroNans, /*kernels=*/nullptr);
    for (const Destination& destination : destinations) {
      replace(destination, op.getResult(positionIn(written, destination.placement.tensor)));
    }
  }

  void replace(Destination destination, Value result) {
    Placement& placement = destination.placement;
    placement.tensor.replaceAllUsesWith(result);
    if (!destination.shared) return;
    const auto sharedIn = [&](nn::Tensor written) {
      const nn::Tensor view = written.builder().make<exec::StridedOp>(
          written.type().clone(placement.sizes), written.value(), placement.view.strides);
      return reshape(view, shapeOf(destination.shared));
    };
    // Later tasks get it as it is written, too.
    for (Operation* user : llvm::to_vector(destination.shared.getUsers())) {
      const SmallVector<exec::LoadOp> loads = loadsAfter(dyn_cast<exec::StoreOp>(user));
      if (!loads.empty()) user->setOperand(0, result);
      for (exec::LoadOp load : loads) {
        nn::Builder builder(load);
        load.replaceAllUsesWith(
            sharedIn(builder.make<exec::LoadOp>(result.getType(), load.getBuffer(), true)).value());
      }
    }
    destination.shared.replaceAllUsesWith(sharedIn(builder_(result)));
  }

  void buildDefinition() {
    Operation* first = work_.results[0].getDefiningOp();
    for (Value result : work_.results) {
      auto grad = result.getDefiningOp<nn::TiledAttentionGradOp>();
      result.replaceAllUsesWith(
          grad ? work_.attention.pullback(grad.getPosition(), builder_(work_.outputGradient))
               : work_.attention.definition(builder_));
    }
    for (nn::SoftmaxOp softmax : llvm::to_vector(first->getBlock()->getOps<nn::SoftmaxOp>())) {
      nn::Builder builder(softmax);
      softmax.replaceAllUsesWith(softmax.decompose(builder).value());
      softmax.erase();
    }
  }

  Work work_;
  const bool forCuda_;
  nn::Builder builder_;
  SmallVector<std::pair<Role, Value>> operands_;
  NamedAttrList accesses_;
};

}  // namespace

LogicalResult lowerAttention(ModuleOp module) {
  bool hasLowered = false;
  for (exec::TaskOp task : exec::tasksOf(module)) {
    const SmallVector<Work> all = workIn(*task.getBody());
    for (const Work& work : all) Lowering(work, isForCuda(module)).run();
    hasLowered |= !all.empty();
  }
  if (!hasLowered) return success();
  for (exec::TaskOp task : exec::tasksOf(module)) eraseDeadOps(*task.getBody());
  return success();
}

}  // namespace meshwright
