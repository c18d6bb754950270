#include "tools/run/debug_request.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/program/attachments.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/child_process.h"

namespace meshwright {
namespace {

absl::StatusOr<ProgramFile> compileVariant(const std::string& program,
                                           const VariantRequest& request) {
  std::vector<std::string> command = {"dist-compile", "-o", "/dev/stdout", "--expose",
                                      std::string(exposureName(request.exposure))};
  if (request.oneRank) command.emplace_back("--one-rank");
  command.insert(command.end(), {"--", program});
  MW_ASSIGN_OR_RETURN(const auto compiler, ChildProcess::start(std::move(command)));
  MW_RETURN_IF_ERROR(compiler->finish());
  return readProgramFile(compiler->outputPath());
}

}  // namespace

absl::StatusOr<DebugRequest> DebugRequest::parse(const CommandLine& line) {
  DebugRequest request{.checks = line.has("--check"),
                       .watchesLoss = line.text("--find-nan") != "never"};
  if (request.watchesLoss) {
    MW_ASSIGN_OR_RETURN(request.nanStep, line.integer("--find-nan", 0, 1, INT64_MAX / 2));
  }
  if (line.has("--check-tolerance")) {
    const std::string text = line.text("--check-tolerance");
    if (!request.checks) return invalidInput("--check-tolerance needs --check");
    if (!absl::SimpleAtod(text, &request.slack) || !std::isfinite(request.slack) ||
        request.slack <= 0) {
      return invalidInput("--check-tolerance is '", text, "'; give a factor above 0, such as 10");
    }
  }
  if (request.nanStep == 0) return request;
  for (const char* flag : {"--check", "--steps", "--save", "--metrics", "--tensorboard",
                           "--outputs", "--trace", "--profile", "--profile-json", "--eval-data"}) {
    if (line.has(flag)) {
      return invalidInput("--find-nan runs up to its step and only prints the cause; drop ", flag);
    }
  }
  return request;
}

absl::Status DebugRequest::checkProgram(const std::string& path, const ProgramFile& file) const {
  if (!checks && nanStep == 0) return absl::OkStatus();
  const char* flag = checks ? "--check" : "--find-nan";
  if (!hasAttachment(file, kModelAttachment)) {
    return invalidInput(flag, " needs the model, which '", path, "' does not hold; compile it ",
                        "again from the model's file, without --no-source");
  }
  if (!isStream(path)) return absl::OkStatus();
  return invalidInput(flag, " reads '", path, "' twice, and that is a pipe; copy it to a file");
}

std::string DebugRequest::startFor(const std::string& load) const {
  std::error_code error;
  if (nanStep == 0 || !std::filesystem::is_directory(load, error)) return load;
  const absl::StatusOr<Manifest> newest = readManifest(load);
  // The step before is looked into as well, if it can be.
  for (const int64_t latest : {nanStep - 2, nanStep - 1}) {
    if (!newest.ok() || newest->steps <= latest) return load;
    for (const KeptCheckpoint& older : olderCheckpoints(load)) {
      if (older.manifest.steps <= latest) return older.path;
    }
  }
  return load;
}

VariantSource variantsOf(const std::string& program, const DataRequest& data,
                         const std::optional<DataOrder>& order, const BackendOptions& backend) {
  const auto bind = [=](const program::Program& variant) {
    absl::StatusOr<Dataset> bound = data.bind(variant, /*processes=*/nullptr);
    if (bound.ok() && order) bound->shiftRows(order->extraRows);
    return bound;
  };
  return {[=](const VariantRequest& request) { return compileVariant(program, request); }, bind,
          backend};
}

}  // namespace meshwright
