// What the compiler's tools share.
#pragma once

#include <memory>

#include "dialects/mlir.h"
#include "llvm/Support/CommandLine.h"

namespace meshwright {

/// Makes `--version` print the tool's name and Meshwright's version.
void setVersionText(const std::string& tool);

/// Exits on `--help`, `--version` and bad usage. `--help` lists only `options`.
void parseCommandLine(int argc, char** argv, const std::string& tool,
                      llvm::cl::OptionCategory& options, StringRef overview);

/// A context with the compiler's dialects, whose diagnostics go to standard error.
std::unique_ptr<MLIRContext> makeToolContext(const std::string& tool);

}  // namespace meshwright
