#include "tools/run/results.h"

#include <cstdio>

#include "runtime/io/safetensors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

absl::Status reportProfile(const Request& request, Session& session) {
  MW_ASSIGN_OR_RETURN(const std::vector<ClassProfile> classes, session.readProfile());
  if (!session.processes().isFirst()) return absl::OkStatus();
  if (request.printsProfile) {
    std::fputs(formatProfile(classes).c_str(), stdout);
    std::fflush(stdout);
  }
  if (request.profile.empty()) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(request.profile));
  MW_RETURN_IF_ERROR(file.write(formatProfileAsJson(classes)));
  return file.commit();
}

}  // namespace

absl::Status writeOutputs(const Request& request, Session& session) {
  if (request.outputs.empty()) return absl::OkStatus();
  constexpr std::string_view kWriting = "writing the outputs";
  ProcessGroup& processes = session.processes();
  const Activity::Scope writing(processes.activity(), kWriting);
  MW_ASSIGN_OR_RETURN(const TensorSet outputs, session.readOutputs());
  return processes.agree(
      processes.isFirst() ? writeSafetensors(request.outputs, outputs) : absl::OkStatus(),
      kWriting);
}

absl::Status writeTimings(const Request& request, Session& session) {
  const Activity::Scope writing(session.processes().activity(), "writing the trace or the profile");
  if (!request.trace.empty()) MW_RETURN_IF_ERROR(session.writeTrace(request.trace));
  return request.session.profile ? reportProfile(request, session) : absl::OkStatus();
}

}  // namespace meshwright
