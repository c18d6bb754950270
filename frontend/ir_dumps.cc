#include "frontend/ir_dumps.h"

#include <filesystem>

#include "frontend/model_file.h"
#include "llvm/Support/FormatVariadic.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

class DumpAfterPass final : public PassInstrumentation {
 public:
  explicit DumpAfterPass(IrDumps& dumps) : dumps_(dumps) {}

  void runAfterPass(Pass* pass, Operation* op) override {
    // IrDumps::outcome() keeps the failure.
    static_cast<void>(dumps_.write(cast<ModuleOp>(op), pass->getArgument()));
  }

 private:
  IrDumps& dumps_;
};

}  // namespace

absl::Status IrDumps::checkFolder(const std::string& folder) {
  std::error_code error;
  if (!std::filesystem::exists(folder, error))
    return checkWritable(StringRef(folder).rtrim('/').str());
  if (std::filesystem::is_directory(folder, error) && std::filesystem::is_empty(folder, error)) {
    return checkWritable(folder + "/dump");
  }
  return invalidInput("cannot dump the IR into '", folder, "'; name a new or empty folder");
}

LogicalResult IrDumps::write(ModuleOp module, StringRef step) {
  if (folder_.empty() || failed(outcome_)) return outcome_;
  // If this fails, so does the writing, with a message.
  std::error_code ignored;
  std::filesystem::create_directory(folder_, ignored);
  std::string text;
  llvm::raw_string_ostream out(text);
  // Locations hold names and stages, which later passes read.
  module.print(out, OpPrintingFlags().enableDebugInfo());
  const std::string path = llvm::formatv("{0}/{1,0+2}-{2}.mlir", folder_, written_++, step);
  outcome_ = check(*module.getContext(), writeFileAtomically(path, text));
  return outcome_;
}

void IrDumps::watch(PassManager& passes) {
  if (!folder_.empty()) passes.addInstrumentation(std::make_unique<DumpAfterPass>(*this));
}

}  // namespace meshwright
