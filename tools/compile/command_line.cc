#include "tools/compile/command_line.h"

#include "passes/locations.h"
#include "passes/registry.h"

namespace meshwright {
namespace {

void print(const std::string& tool, const Diagnostic& diagnostic) {
  const std::string place = describeLocation(diagnostic.getLocation());
  StringRef severity = "note";
  if (diagnostic.getSeverity() == DiagnosticSeverity::Error) severity = "error";
  if (diagnostic.getSeverity() == DiagnosticSeverity::Warning) severity = "warning";
  llvm::errs() << (place.empty() ? tool : place) << ": " << severity << ": " << diagnostic << "\n";
  for (const Diagnostic& note : diagnostic.getNotes()) print(tool, note);
}

}  // namespace

void setVersionText(const std::string& tool) {
  llvm::cl::SetVersionPrinter(
      [tool](llvm::raw_ostream& out) { out << tool << " " << MESHWRIGHT_VERSION << "\n"; });
}

void parseCommandLine(int argc, char** argv, const std::string& tool,
                      llvm::cl::OptionCategory& options, StringRef overview) {
  setVersionText(tool);
  llvm::cl::HideUnrelatedOptions(options);
  llvm::cl::ParseCommandLineOptions(argc, argv, overview);
}

std::unique_ptr<MLIRContext> makeToolContext(const std::string& tool) {
  auto context =
      std::make_unique<MLIRContext>(compilerDialects(), MLIRContext::Threading::DISABLED);
  context->loadAllAvailableDialects();
  context->printOpOnDiagnostic(false);
  context->getDiagEngine().registerHandler(
      [tool](Diagnostic& diagnostic) { print(tool, diagnostic); });
  return context;
}

}  // namespace meshwright
