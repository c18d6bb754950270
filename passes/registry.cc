#include "passes/registry.h"

#include "dialects/dist/ops.h"
#include "dialects/exec/ops.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "passes/attention/tile.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/cuda/ptx.h"
#include "passes/codegen/traffic/traffic.h"
#include "passes/passes.h"
#include "passes/planner/simulator/counts.h"
#include "passes/recognize/recognize.h"

namespace meshwright {
namespace {

struct PassEntry {
  StringLiteral name;
  LogicalResult (*run)(ModuleOp);
  StringLiteral summary;
};

constexpr PassEntry kPasses[] = {
    {"verify-model", verifyModel, "Check that the module is a model"},
    {"apply-precision", applyPrecision, "Compute in float32, and note what is to be 16 bits wide"},
    {"round-values", roundValues, "Round weights, products' operands and kept activations"},
    {"narrow-reshards", narrowReshards, "Reshard 16-bit values before they are widened"},
    {"expand-random", expandRandom, "Make random numbers functions of the seed and the step"},
    {"expand-local-maps", expandLocalMaps,
     "Write each local_map in ordinary ops on global tensors"},
    {"find-attention", findAttention, "Make one op of attention that is spelled out"},
    {"tile-attention", tileAttention, "Choose the attention that never stores its scores"},
    {"lower-attention", lowerAttention, "Turn tiled attention into instructions"},
    {"ring-attention", ringAttention, "Turn attention over a split sequence into a ring"},
    {"prepare-own-losses", prepareOwnLosses,
     "Prepare for micro-batches that each have a loss of their own"},
    {"assign-stages", assignStages, "Give each forward op the mesh of its pipeline stage"},
    {"differentiate-loss", differentiateLoss, "Ask for the gradients that nn.minimize needs"},
    {"expand-gradients", expandGradients, "Expand requests for derivatives into ordinary ops"},
    {"decompose", decomposeComposites, "Replace composite ops by their definitions"},
    {"count-flops", planner::countFlops, "Note the model's products, for predictions"},
    {"copy-per-stage", copyPerStage, "Have each stage compute what needs no parameter itself"},
    {"split-micro-batches", splitMicroBatches, "Rewrite the step as a loop over micro-batches"},
    {"propagate-shardings", propagateShardings, "Give every value a sharding"},
    {"pack-state", packState, "Put parameters into buckets, whose state ranks divide"},
    {"plan-updates", planUpdates, "Choose how each gradient travels, and which ranks update"},
    {"attach-optimizer", attachOptimizer, "Append clipping, the schedule and the update"},
    {"insert-reshards", insertReshards, "Reshard operands so that each op follows its rule"},
    {"lower-reshards", lowerReshards, "Replace reshards by collectives and local slices"},
    {"fit-memory", fitMemory, "Choose what to recompute, so that every rank fits in its memory"},
    {"rematerialize", rematerialize, "Copy activations and gathers next to their later uses"},
    {"add-evaluation", addEvaluation, "Add a copy of the step that does not train"},
    {"verify-shardings", verifyShardings, "Check each op's shardings against its rule"},
    {"partition", partitionRanks, "Make a program with local shapes for each class of ranks"},
    {"target-cuda", targetCuda, "Have the later passes choose for GPUs"},
    {"fuse-epilogues", fuseEpilogues, "Move biases and activations into matmuls, for CUDA"},
    {"view-micro-batches", viewMicroBatches, "Read a micro-batch where it lies in the input"},
    {"lower-convolutions", lowerConvolutions, "Turn convolutions into library calls or products"},
    {"lower-dots", lowerDots, "Turn products into library calls or into loops"},
    {"split-reductions", splitReductions, "Do long reductions in levels"},
    {"view-own-parts", viewOwnParts, "Update a rank's part of a parameter where it lies"},
    {"fuse-kernels", fuseKernels, "Fuse ops into kernels, and put off waits"},
    {"order-updates", orderUpdates, "Bring each update and its gradient's product together"},
    {"attach-epilogues", attachEpilogues, "Run kernels on a CPU matmul's pieces, in the cache"},
    {"stack-products", stackProducts, "Make one product of those that share an input, for CUDA"},
    {"pad-rows", padRows, "Align the rows of matmuls' results, for CUDA"},
    {"batch-launches", batchLaunches, "Mark independent launches to run as one, for CUDA"},
    {"bound-traffic", boundTraffic, "Note the least traffic that generated kernels need"},
    {"count-traffic", countTraffic, "Note the traffic of each launch"},
    {"plan-memory", planMemory, "Give each value its place in the arena"},
    {"describe-kernels", describeKernels, "Note each kernel's ops and work, for profiles"},
    {"generate-cpu-kernels", generateCpuKernels, "Generate the kernels' loops and vector code"},
    {"count-instructions", planner::countInstructions, "Note what that code does, for predictions"},
    {"lower-kernels-to-llvm", lowerKernelsToLlvm, "Lower generated kernels to the LLVM dialect"},
    {"generate-cuda-kernels", generateCudaKernels, "Generate the kernels for blocks of threads"},
    {"lower-kernels-to-nvvm", lowerKernelsToNvvm, "Lower those kernels to the NVVM dialect"},
};

class ListedPass final : public PassWrapper<ListedPass, OperationPass<ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ListedPass)

  explicit ListedPass(const PassEntry& entry) : entry_(&entry) {}

  StringRef getName() const override { return entry_->name; }
  StringRef getArgument() const override { return entry_->name; }
  StringRef getDescription() const override { return entry_->summary; }

  void getDependentDialects(DialectRegistry& registry) const override {
    compilerDialects().appendTo(registry);
  }

  void runOnOperation() override {
    if (failed(entry_->run(getOperation()))) signalPassFailure();
  }

 private:
  const PassEntry* entry_;
};

}  // namespace

DialectRegistry compilerDialects() {
  DialectRegistry registry;
  registry.insert<nn::NnDialect, dist::DistDialect, exec::ExecDialect, func::FuncDialect,
                  arith::ArithDialect, math::MathDialect, scf::SCFDialect, cf::ControlFlowDialect,
                  vector::VectorDialect, ub::UBDialect, LLVM::LLVMDialect>();
  addGpuDialects(registry);
  return registry;
}

void registerCompilerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerPass(createRecognizePass);
  for (const PassEntry& entry : kPasses) {
    registerPass([&entry] { return std::make_unique<ListedPass>(entry); });
  }
}

SmallVector<StringRef> passOrder(bool forCuda) {
  SmallVector<StringRef> order;
  const auto add = [&](StringRef names) { names.split(order, ' '); };
  add("expand-local-maps find-attention apply-precision");
  add("expand-random ring-attention prepare-own-losses assign-stages");
  if (forCuda) add("target-cuda");
  add("tile-attention");
  add("expand-gradients differentiate-loss expand-gradients canonicalize cse");
  add("decompose canonicalize cse canonicalize cse round-values cse count-flops copy-per-stage");
  // Canonicalization drops shardings, so it does not run again until after partitioning.
  add("split-micro-batches propagate-shardings pack-state");
  add("plan-updates attach-optimizer propagate-shardings");
  add("insert-reshards narrow-reshards lower-reshards cse");
  add("fit-memory rematerialize add-evaluation partition canonicalize cse view-micro-batches");
  if (forCuda) add("stack-products");
  add("lower-attention");
  add(forCuda ? "lower-convolutions lower-dots fuse-epilogues pad-rows"
              : "lower-convolutions lower-dots");
  add("split-reductions canonicalize cse view-own-parts bound-traffic fuse-kernels order-updates");
  add(forCuda ? "batch-launches" : "attach-epilogues");
  add("plan-memory count-traffic describe-kernels");
  add(forCuda ? "generate-cuda-kernels lower-kernels-to-nvvm"
              : "generate-cpu-kernels count-instructions lower-kernels-to-llvm");
  return order;
}

LogicalResult runPassesAfter(ModuleOp module, StringRef done, StringRef last, bool forCuda) {
  const SmallVector<StringRef> order = passOrder(forCuda);
  PassManager passes(module.getContext(), ModuleOp::getOperationName());
  passes.enableVerifier(false);
  for (const StringRef name : ArrayRef(llvm::find(order, done) + 1, llvm::find(order, last) + 1)) {
    if (failed(parsePassPipeline(name, passes))) return failure();
  }
  return passes.run(module);
}

}  // namespace meshwright
