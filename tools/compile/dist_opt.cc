// dist-opt: runs single passes on MLIR text.
#include "dialects/nn/ops.h"
#include "frontend/import/mlir_text.h"
#include "frontend/plan/apply.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Signals.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "passes/registry.h"
#include "tools/compile/command_line.h"
#include "tools/compile/exhaustion.h"

namespace meshwright {
namespace {

template <typename... Interfaces>
void printInterfaces(RegisteredOperationName op) {
  const auto print = [](bool has, StringRef name) {
    if (has) llvm::outs() << " " << name.rsplit("::").second;
  };
  (print(op.hasInterface<Interfaces>(), llvm::getTypeName<Interfaces>()), ...);
}

void listOps(const DialectRegistry& dialects) {
  MLIRContext context(dialects);
  context.loadAllAvailableDialects();
  for (RegisteredOperationName op : context.getRegisteredOperations()) {
    if (op.getDialectNamespace() != "nn" && op.getDialectNamespace() != "dist") continue;
    llvm::outs() << op.getStringRef();
    printInterfaces<nn::Batchable, nn::Composite, nn::Contraction, nn::Costly, nn::Derivative,
                    nn::Differentiable, nn::Elementwise, nn::Growing, nn::Identity, nn::Indexed,
                    nn::Internal, nn::Lookup, nn::Moving, nn::Picking, nn::Positional, nn::Repeat,
                    nn::Shardable, nn::Simplifiable, nn::Source, nn::View>(op);
    llvm::outs() << "\n";
  }
}

/// MLIR's driver reads the file again, so a pipe goes unchecked.
LogicalResult checkInput(const std::string& path) {
  if (!llvm::sys::fs::is_regular_file(path)) return success();
  const auto file = llvm::MemoryBuffer::getFile(path);
  MLIRContext context(MLIRContext::Threading::DISABLED);
  return file ? checkMlirText(context, (*file)->getBuffer(), path) : success();
}

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  // Installs LLVM's handlers of crashes now, so that they come after ours.
  llvm::sys::SetInterruptFunction(nullptr);
  meshwright::reportExhaustion("dist-opt");
  meshwright::registerCompilerPasses();
  meshwright::registerApplyPlanPass();
  meshwright::setVersionText("dist-opt");
  mlir::DialectRegistry dialects = meshwright::compilerDialects();
  llvm::cl::opt<bool> listsOps("list-ops",
                               llvm::cl::desc("Print each nn and dist op with its interfaces"));
  const auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "dist-opt runs Meshwright's passes on MLIR text.\n", dialects);
  if (listsOps) {
    meshwright::listOps(dialects);
    return 0;
  }
  if (failed(meshwright::checkInput(input))) return 1;
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, input, output, dialects));
}
