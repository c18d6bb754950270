#include "frontend/compile.h"

#include "dialects/exec/ops.h"
#include "frontend/cluster_file.h"
#include "frontend/ir_dumps.h"
#include "frontend/plan/apply.h"
#include "llvm/Support/thread.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Support/Timing.h"
#include "passes/codegen/program_writer.h"
#include "passes/registry.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/units.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/validation/validate.h"

namespace meshwright {
namespace {

int64_t countOps(ModuleOp module) {
  int64_t ops = 0;
  module.walk([&](Operation*) { ++ops; });
  return ops;
}

/// Passes recurse along chains of ops, so a long model gets a stack that grows with it. Only the
/// pages that are reached take memory.
LogicalResult runWithRoom(PassManager& passes, ModuleOp module, int64_t ops) {
  constexpr int64_t kBytesPerOp = 2048;
  constexpr int64_t kUsualBytes = 8 << 20;
  constexpr int64_t kMostBytes = int64_t{1} << 31;
  if (ops * kBytesPerOp <= kUsualBytes) return passes.run(module);
  const std::optional<unsigned> bytes = std::min(kUsualBytes + (ops * kBytesPerOp), kMostBytes);
  LogicalResult result = failure();
  llvm::thread(bytes, [&] { result = passes.run(module); }).join();
  return result;
}

LogicalResult runPasses(ModuleOp module, ArrayRef<StringRef> names, TimingScope& timing,
                        IrDumps& dumps) {
  registerCompilerPasses();
  // Timers know a pass by its address, which a pass of a later run may have again.
  TimingScope own = timing.nest(("from " + names.front()).str());
  PassManager passes(module.getContext(), ModuleOp::getOperationName());
  passes.enableTiming(own);
  dumps.watch(passes);
  // Verifying a large model after every pass would take a third of the time.
  constexpr int64_t kMostVerifiedOps = 1000;
  const int64_t ops = countOps(module);
  const bool verifiesOnce = ops > kMostVerifiedOps;
  passes.enableVerifier(!verifiesOnce);
  for (const StringRef name : names) {
    if (failed(parsePassPipeline(name, passes))) return failure();
  }
  if (failed(runWithRoom(passes, module, ops)) || failed(dumps.outcome())) return failure();
  return verifiesOnce ? verify(module) : success();
}

LogicalResult lower(ModuleOp module, const CompileOptions& options, TimingScope& timing,
                    IrDumps& dumps, CompiledModel& compiled) {
  const SmallVector<StringRef> order = passOrder(options.forCuda);
  const ArrayRef<StringRef> global =
      ArrayRef(order).take_until([](StringRef name) { return name == "partition"; });
  if (failed(runPasses(module, global, timing, dumps))) return failure();
  if (options.explain) compiled.explanation = Explanation(module);
  if (options.listActivations) compiled.activations = listActivations(module);
  return runPasses(module, ArrayRef(order).drop_front(global.size()), timing, dumps);
}

bool saysMoreThanCluster(plan::Plan plan) {
  plan.clear_cluster();
  return plan.ByteSizeLong() > 0;
}

/// State that has no first value here is left for `dist-run --load`.
LogicalResult storeWeight(exec::TensorOp op, const TensorSet& available, program::Tensor& tensor,
                          TensorSet& stored) {
  if (tensor.initializer() != program::Tensor::NONE) return success();
  HostTensor weight{tensor.type(), {tensor.shape().begin(), tensor.shape().end()}};
  // The runtime rounds the first values of a 16-bit parameter, and its master keeps them whole.
  const auto suits = [&](program::DataType type) {
    const auto isNarrowFloat = [](program::DataType each) {
      return each == program::F16 || each == program::BF16 || each == program::F32;
    };
    return type == weight.type || (isNarrowFloat(type) && isNarrowFloat(weight.type));
  };
  if (op.getInit()) {
    const auto init = cast<DenseElementsAttr>(*op.getInit());
    const auto bytes = std::make_shared<std::string>(bytesOf(init));
    weight.type = dataTypeOf(init.getElementType());
    weight.data = asBytes(*bytes);
    weight.owner = bytes;
  } else if (const auto found = available.find(tensor.name()); found == available.end()) {
    return success();
  } else if (suits(found->second.type) && found->second.shape == weight.shape) {
    weight = found->second;
  } else {
    return emitError(op.getLoc()) << "'" << tensor.name() << "' is a " << op.getType()
                                  << ", but the weights file has " << elementTypeName(found->second)
                                  << " " << formatShape(found->second.shape) << "; make them agree";
  }
  tensor.set_initializer(program::Tensor::STORED);
  stored[tensor.name()] = std::move(weight);
  return success();
}

LogicalResult checkMemory(const program::Program& program, ModuleOp module, const PlanFile& plan) {
  auto limit = module->getAttrOfType<FloatAttr>(kMemoryAttr);
  const auto& most =
      std::ranges::max_element(program.rank_classes(), {}, &program::RankClass::arena_bytes);
  if (!limit || static_cast<double>(most->arena_bytes()) <= limit.getValueAsDouble() * kGib) {
    return success();
  }
  return emitError(plan.message().has_memory_gib() ? plan.locate("memory_gib") : module.getLoc())
         << "rank " << most->ranks(0) << " needs " << formatBytes(most->arena_bytes())
         << ", more than memory_gib allows, even with recomputation; shard more, use a higher "
         << "zero stage or more micro-batches, or a smaller batch";
}

}  // namespace

FailureOr<CompiledModel> compileModel(ImportedModel& model, const PlanFile& plan,
                                      const CompileOptions& options) {
  const ModuleOp module = *model.module;
  if (failed(checkCluster(*module->getContext(), plan))) return failure();
  DefaultTimingManager timer;
  timer.setEnabled(options.timePasses);
  TimingScope timing = timer.getRootScope();
  CompiledModel compiled;
  IrDumps dumps(options.dumpFolder);
  if (failed(dumps.write(module, "import"))) return failure();
  if (!isLowered(module)) {
    if (failed(applyPlan(module, plan)) || failed(dumps.write(module, "apply-plan")) ||
        failed(lower(module, options, timing, dumps, compiled))) {
      return failure();
    }
  } else if (saysMoreThanCluster(plan.message())) {
    return emitError(module->getLoc(), "this module is lowered already, so no plan applies to it");
  }
  const TimingScope linking = timing.nest("compile and link the kernels");
  FailureOr<program::Program> program = writeProgram(module);
  if (failed(program) || failed(checkMemory(*program, module, plan))) return failure();

  compiled.program = std::move(*program);
  for (auto [op, tensor] : llvm::zip_equal(model.module->getOps<exec::TensorOp>(),
                                           *compiled.program.mutable_tensors())) {
    const bool isWeight =
        op.getRole() == exec::Role::Parameter || op.getRole() == exec::Role::Buffer;
    if (isWeight && failed(storeWeight(op, model.weights, tensor, compiled.weights)))
      return failure();
  }
  for (program::Tensor& tensor : *compiled.program.mutable_tensors()) {
    if (!tensor.master_of().empty() && compiled.weights.contains(tensor.master_of())) {
      tensor.set_initializer(program::Tensor::STORED);
    }
  }
  if (failed(check(*module->getContext(), validateProgram(compiled.program)))) return failure();
  return compiled;
}

}  // namespace meshwright
