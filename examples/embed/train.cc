// Trains a compiled program inside a C++ program of one's own. Its ranks are threads.
#include <iomanip>
#include <iostream>

#include "absl/strings/numbers.h"
#include "runtime/io/safetensors.h"
#include "runtime/session/session.h"
#include "runtime/support/status_macros.h"

namespace {

namespace mw = meshwright;

absl::Status printMetrics(const mw::StepReport& report) {
  std::cout << "step " << report.step << std::setprecision(9);
  for (const mw::Metric& metric : report.metrics) {
    std::cout << " " << metric.name << " " << metric.value;
  }
  std::cout << "\n";
  return absl::OkStatus();
}

absl::Status train(const std::string& programPath, const std::string& dataPath, int64_t steps,
                   const std::string& weightsPath) {
  MW_ASSIGN_OR_RETURN(mw::ProgramFile file, mw::readProgramFile(programPath));
  mw::SessionOptions options;
  options.backend.gpuRanksAsThreads = true;
  MW_ASSIGN_OR_RETURN(const auto session, mw::Session::create(std::move(file), options));

  // A TensorSet may as well point into the caller's own memory.
  MW_ASSIGN_OR_RETURN(const mw::TensorSet tensors, mw::readTensorFile(dataPath));
  MW_ASSIGN_OR_RETURN(const mw::Dataset data, mw::Dataset::bind(session->program(), tensors));
  MW_RETURN_IF_ERROR(session->run(mw::StepKind::kTrain, steps, data, printMetrics));

  MW_ASSIGN_OR_RETURN(const mw::TensorSet weights, session->readWeights());
  return mw::writeSafetensors(weightsPath, weights);
}

}  // namespace

int main(int argc, char** argv) {
  int64_t steps = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[3], &steps) || steps < 1) {
    std::cerr << "usage: train PROGRAM DATA STEPS WEIGHTS.safetensors\n";
    return 2;
  }
  const absl::Status status = train(argv[1], argv[2], steps, argv[4]);
  if (!status.ok()) std::cerr << "train: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
