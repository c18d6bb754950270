// dist-import: writes a model as MLIR text, with its weights beside it, or summarizes it.
#include "frontend/model_file.h"
#include "frontend/model_kind.h"
#include "frontend/summary.h"
#include "tools/compile/command_line.h"
#include "tools/compile/exhaustion.h"

int main(int argc, char** argv) {
  using namespace meshwright;  // NOLINT(google-build-using-namespace)
  namespace cl = llvm::cl;
  reportExhaustion("dist-import");
  cl::OptionCategory options("Options");
  const cl::opt<std::string> modelPath(cl::Positional, cl::Required, cl::desc("MODEL"),
                                       cl::cat(options));
  const cl::opt<std::string> output("o", cl::value_desc("MODEL.mlir"),
                                    cl::desc("The file to write"), cl::cat(options));
  const cl::opt<std::string> planPath("plan", cl::value_desc("PLAN"), cl::cat(options),
                                      cl::desc("A plan whose `input` binds symbolic dimensions"));
  const cl::opt<bool> summary("summary", cl::cat(options),
                              cl::desc("List the inputs, outputs, layers and parameters"));
  const cl::opt<bool> listOperators("list-operators", cl::cat(options),
                                    cl::desc("List the ONNX operators that can be imported"),
                                    cl::callback([](const bool&) {
                                      llvm::outs() << onnxOperatorTable();
                                      std::exit(0);
                                    }));
  parseCommandLine(argc, argv, "dist-import", options,
                   "dist-import writes an ONNX or a Paddle model as MLIR text, and its weights as "
                   "safetensors.\n");

  const std::unique_ptr<MLIRContext> context = makeToolContext("dist-import");
  if (output.empty() && !summary) {
    emitError(UnknownLoc::get(context.get()), "add -o MODEL.mlir, or --summary");
    return 1;
  }
  if (failed(check(*context, checkSparesModel(output, modelPath)))) return 1;
  const FailureOr<PlanFile> plan = PlanFile::read(*context, planPath);
  if (failed(plan)) return 1;
  if (summary && failed(summarizeModel(*context, modelPath, *plan, llvm::outs()))) return 1;
  if (output.empty()) return 0;
  llvm::outs().flush();
  FailureOr<ImportedModel> model = readModel(*context, modelPath, *plan);
  return succeeded(model) && succeeded(writeModel(*model, output)) ? 0 : 1;
}
