// dist-import: writes a model as MLIR text, with its weights beside it.
#include "frontend/model_file.h"
#include "tools/compile/command_line.h"

int main(int argc, char** argv) {
  using namespace meshwright;  // NOLINT(google-build-using-namespace)
  namespace cl = llvm::cl;
  cl::OptionCategory options("Options");
  const cl::opt<std::string> modelPath(cl::Positional, cl::Required, cl::desc("MODEL.onnx"),
                                       cl::cat(options));
  const cl::opt<std::string> output("o", cl::Required, cl::value_desc("MODEL.mlir"),
                                    cl::desc("The file to write"), cl::cat(options));
  const cl::opt<std::string> planPath("plan", cl::value_desc("PLAN"), cl::cat(options),
                                      cl::desc("A plan whose `input` binds symbolic dimensions"));
  parseCommandLine(argc, argv, "dist-import", options,
                   "dist-import writes a model as MLIR text, and its weights as safetensors.\n");

  const std::unique_ptr<MLIRContext> context = makeToolContext("dist-import");
  const FailureOr<PlanFile> plan = PlanFile::read(*context, planPath);
  if (failed(plan)) return 1;
  FailureOr<ImportedModel> model = readModel(*context, modelPath, *plan);
  return succeeded(model) && succeeded(writeModel(*model, output)) ? 0 : 1;
}
