// dist-opt: runs single passes on MLIR text.
#include "frontend/plan/apply.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "passes/registry.h"
#include "tools/compile/command_line.h"

int main(int argc, char** argv) {
  meshwright::registerCompilerPasses();
  meshwright::registerApplyPlanPass();
  meshwright::setVersionText("dist-opt");
  mlir::DialectRegistry dialects = meshwright::compilerDialects();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "dist-opt runs Meshwright's passes on MLIR text.\n", dialects));
}
