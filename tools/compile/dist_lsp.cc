// dist-lsp: a language server for MLIR text with our dialects.
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "passes/registry.h"
#include "tools/compile/command_line.h"
#include "tools/compile/exhaustion.h"

int main(int argc, char** argv) {
  meshwright::reportExhaustion("dist-lsp");
  meshwright::setVersionText("dist-lsp");
  // So far these are LLVM's, and the server adds its own.
  for (const auto& option : llvm::cl::getRegisteredOptions()) {
    if (option.first() != "help" && option.first() != "version")
      option.second->setHiddenFlag(llvm::cl::Hidden);
  }
  mlir::DialectRegistry dialects = meshwright::compilerDialects();
  return mlir::succeeded(mlir::MlirLspServerMain(argc, argv, dialects)) ? 0 : 1;
}
