#include "tests/fuzz/compiler/driver.h"

#include <fstream>

#include "absl/strings/str_split.h"
#include "frontend/cluster_file.h"
#include "frontend/import/mlir_text.h"
#include "frontend/model_file.h"
#include "frontend/plan/apply.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/registry.h"

namespace meshwright::fuzz {
namespace {

// A context is slow to make and never frees an attribute, so each serves for a while.
class Session {
 public:
  static Session& forNextInput() {
    constexpr int kInputsPerContext = 500;
    static int inputs = 0;
    static std::unique_ptr<Session> current;
    if (inputs++ % kInputsPerContext == 0) current = std::make_unique<Session>();
    current->errors_.clear();
    return *current;
  }

  Session() : context(compilerDialects(), MLIRContext::Threading::DISABLED) {
    registerCompilerPasses();
    // Each run of the canonicalizer collects the patterns of all that are loaded.
    context.loadDialect<arith::ArithDialect, math::MathDialect, nn::NnDialect, dist::DistDialect>();
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](Diagnostic& diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error) errors_ += diagnostic.str() + "\n";
    });
  }

  void require(bool holds, StringRef promise) const {
    if (holds) return;
    llvm::errs() << "broken promise: " << promise << "\n" << errors_;
    std::abort();
  }

  bool refusal() const {
    require(!errors_.empty(), "a refusal has a message");
    return false;
  }

  void requireReadsBack(ModuleOp module) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module.print(stream, OpPrintingFlags().enableDebugInfo());
    require(errors_.empty(), "a success has no error");
    require(succeeded(verify(module)), "the module verifies");
    require(static_cast<bool>(parseMlirText(context, text, "printed")), "its text parses");
  }

  MLIRContext context;

 private:
  std::string errors_;
};

bool isQuickToCompile(ModuleOp module) {
  constexpr int64_t kMost = 16;
  return rankCountOf(module) <= kMost &&
         pipelineOf(module).value_or(plan::Pipeline()).micro_batches() <= kMost;
}

LogicalResult partition(ModuleOp module) {
  PassManager passes(module.getContext(), ModuleOp::getOperationName());
  passes.enableVerifier(false);
  for (const StringRef name : passOrder(/*forCuda=*/false)) {
    if (failed(parsePassPipeline(name, passes))) return failure();
    if (name == "partition") break;
  }
  return passes.run(module);
}

bool followsPlan(Session& session, ModuleOp module, const PlanFile& plan) {
  if (failed(applyPlan(module, plan))) return session.refusal();
  session.requireReadsBack(module);
  if (!isQuickToCompile(module)) return true;
  if (failed(partition(module))) return session.refusal();
  session.require(succeeded(verify(module)), "the partitioned module verifies");
  return true;
}

}  // namespace

std::vector<std::string_view> filesIn(std::string_view input) {
  if (input.empty()) return {input};
  return absl::StrSplit(input, kNextFile);
}

void writeScratchFile(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

bool importsAndVerifies(const std::string& path, std::string_view planText) {
  Session& session = Session::forNextInput();
  const FailureOr<PlanFile> plan = PlanFile::parse(session.context, planText, "plan");
  if (failed(plan)) return session.refusal();
  const FailureOr<ImportedModel> model = readModel(session.context, path, *plan);
  if (failed(model)) return session.refusal();
  session.requireReadsBack(*model->module);
  return true;
}

bool appliesPlan(std::string_view planText, const std::string& modelText,
                 const std::string& clusterPath) {
  Session& session = Session::forNextInput();
  FailureOr<PlanFile> plan = PlanFile::parse(session.context, planText, "plan");
  if (failed(plan)) return session.refusal();
  // In place of any that the plan names, so that no file outside the scratch folder is read.
  plan->setCluster(clusterPath);
  if (failed(checkCluster(session.context, *plan))) return session.refusal();
  const OwningOpRef<ModuleOp> module = parseMlirText(session.context, modelText, "model");
  session.require(static_cast<bool>(module), "the model parses");
  return followsPlan(session, *module, *plan);
}

bool readsModelText(std::string_view text) {
  Session& session = Session::forNextInput();
  const OwningOpRef<ModuleOp> module = parseMlirText(session.context, std::string(text), "model");
  if (!module) return session.refusal();
  const FailureOr<PlanFile> plan = PlanFile::parse(session.context, "", "plan");
  session.require(succeeded(plan), "an empty plan parses");
  return followsPlan(session, *module, *plan);
}

}  // namespace meshwright::fuzz
