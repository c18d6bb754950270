#include "frontend/calibration/kernel_probes.h"

#include "mlir/Parser/Parser.h"
#include "passes/codegen/program_writer.h"
#include "passes/planner/simulator/counts.h"
#include "passes/registry.h"
#include "runtime/session/session.h"
#include "runtime/support/status_macros.h"

namespace meshwright::planner {
namespace {

// The shapes differ, so that each part becomes a kernel of its own.
constexpr StringLiteral kKernels = R"mlir(
  !sum = tensor<2048xf32>
  !activation = tensor<24x384xf32>
  !scores = tensor<40x256xf32>
  !tokens = tensor<20x512xf32>
  !weights = tensor<6144xf32>
  !angles = tensor<1024xf32>
  func.func @main() {
    %a = nn.input "a" : !sum
    %b = nn.input "b" : !sum
    %sum = nn.add %a, %b : !sum
    nn.output "sum" %sum : !sum

    %few = nn.input "few" : tensor<8xf32>
    %trivial = nn.neg %few : tensor<8xf32>
    nn.output "trivial" %trivial : tensor<8xf32>

    %hidden = nn.input "hidden" : !activation
    %gelu = nn.gelu_tanh %hidden : !activation
    nn.output "gelu" %gelu : !activation

    %scores = nn.input "scores" : !scores
    %softmax = nn.softmax %scores along 1 : !scores
    nn.output "softmax" %softmax : !scores

    %tokens = nn.input "tokens" : !tokens
    %norm = nn.layer_norm %tokens from 1 epsilon 1.0e-5 : !tokens
    nn.output "norm" %norm : !tokens

    %mean = nn.input "mean" : !weights
    %variance = nn.input "variance" : !weights
    %root = nn.sqrt %variance : !weights
    %ratio = nn.div %mean, %root : !weights
    %update = nn.sub %mean, %ratio : !weights
    nn.output "update" %update : !weights

    %angles = nn.input "angles" : !angles
    %shift = nn.fill 2.0 : !angles
    %turned = nn.add %angles, %shift : !angles
    %sines = nn.sin %turned : !angles
    nn.output "sines" %sines : !angles
    return
  })mlir";

constexpr const char* kEmptyStep = R"mlir(
  func.func @main() {{
    %x = nn.input "x" {{dist.sharding = #dist.sharding<#dist.mesh<all={0}>, []>} : tensor<f32>
    nn.metric "loss" %x : tensor<f32>
    return
  })mlir";

struct Compiled {
  program::Program program;
  std::vector<Arithmetic> arithmetic;
};

absl::StatusOr<Compiled> compile(StringRef text) {
  registerCompilerPasses();
  MLIRContext context(compilerDialects(), MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  std::string complaint;
  const ScopedDiagnosticHandler handler(&context, [&](Diagnostic& diagnostic) {
    if (complaint.empty()) complaint = diagnostic.str();
    return success();
  });
  const OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  const SmallVector<StringRef> order = passOrder(/*forCuda=*/false);
  if (!module || failed(runPassesAfter(*module, order.front(), order.back(), /*forCuda=*/false))) {
    return absl::InternalError(complaint);
  }
  FailureOr<program::Program> program = writeProgram(*module);
  if (failed(program)) return absl::InternalError(complaint);
  return Compiled{*program, arithmeticOf(*module, *program)};
}

}  // namespace

absl::StatusOr<KernelProbes> compileKernelProbes() {
  MW_ASSIGN_OR_RETURN(const Compiled compiled, compile(kKernels));
  KernelProbes probes{.program = compiled.program};
  for (const auto& instruction : compiled.program.rank_classes(0).tasks(0).instructions()) {
    if (!instruction.has_launch()) continue;
    Probe probe{instruction};
    auto& operands = *probe.instruction.mutable_launch()->mutable_operands();
    OperandPlacer placer;
    for (program::Operand& operand : operands) {
      placer.place(operand, operand.bytes(), &operand == &*operands.rbegin());
    }
    if (operands[0].bytes() == KernelProbes::kSumBytes) {
      probes.sum = probe;
    } else if (operands[0].bytes() <= 8 * sizeof(float)) {
      probes.trivial = probe;
    } else {
      probes.computing.emplace_back(probe, compiled.arithmetic[instruction.launch().kernel()]);
    }
  }
  if (probes.sum.instruction.has_launch() && probes.trivial.instruction.has_launch()) return probes;
  return absl::InternalError("the kernels to be timed were fused with each other");
}

absl::StatusOr<double> timeEmptyStep(int ranks) {
  constexpr int64_t kSteps = 500;
  MW_ASSIGN_OR_RETURN(Compiled compiled, compile(llvm::formatv(kEmptyStep, ranks).str()));
  MW_ASSIGN_OR_RETURN(const auto session, Session::create({std::move(compiled.program)}));
  const float value = 0;
  const TensorSet inputs{{"x", HostTensor{program::F32, {}, std::as_bytes(std::span(&value, 1))}}};
  MW_ASSIGN_OR_RETURN(const Dataset data, Dataset::bind(session->program(), inputs));
  std::vector<double> intervals;
  intervals.reserve(kSteps);
  Clock::time_point previous = Clock::now();
  MW_RETURN_IF_ERROR(session->run(StepKind::kTrain, kSteps, data, [&](const StepReport& report) {
    intervals.push_back(
        std::chrono::duration<double>(report.end - std::exchange(previous, report.end)).count());
    return absl::OkStatus();
  }));
  return median(intervals);
}

}  // namespace meshwright::planner
