// dist-run: runs a compiled program on data.
#include "runtime/launch/last_resort.h"
#include "runtime/support/status_macros.h"
#include "tools/run/job.h"

namespace meshwright {
namespace {

absl::Status runCommand(const CommandLine& line) {
  MW_ASSIGN_OR_RETURN(const Request request, Request::parse(line));
  exitWhenStuck("dist-run: error: ");
  absl::Status status = runJob(request);
  if (const std::optional<Clock::duration> timeout = request.session.backend.timeout) {
    limitExit(detectLaunch().value_or(Launch()).rank, *timeout);
  }
  return status;
}

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  return meshwright::runTool(meshwright::kDistRun, argc, argv, meshwright::runCommand);
}
