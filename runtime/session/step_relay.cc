#include "runtime/session/step_relay.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// How far a rank that needs nothing from the first can get ahead of it.
constexpr int64_t kMostStepsAhead = 256;

// Starts what a process posts for a step. Its metrics follow, and then why the run must stop, if
// so.
struct PostHeader {
  uint32_t stepFailed = 0;
  uint32_t metrics = 0;
};

std::string encodePost(bool stepFailed, std::span<const OwnedMetric> metrics,
                       const absl::Status& stop) {
  const PostHeader header{stepFailed, static_cast<uint32_t>(metrics.size())};
  return absl::StrCat(asText(std::as_bytes(std::span(&header, 1))), asText(std::as_bytes(metrics)),
                      encodeStatus(stop));
}

template <typename T>
bool take(std::string_view& bytes, T& value) {
  const size_t copied = bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(copied);
  return copied == sizeof value;
}

absl::Status reportPosts(const program::Program& program, int64_t step,
                         std::span<const std::string> posts, StepObserver observer) {
  const auto garbled = [] {
    return invalidInput("a rank sent an unexpected report; give all the same program and options");
  };
  std::vector<OwnedMetric> owned;
  absl::Status stop;
  for (std::string_view post : posts) {
    PostHeader header;
    if (!take(post, header)) return garbled();
    for (uint32_t index = 0; index < header.metrics; ++index) {
      OwnedMetric& metric = owned.emplace_back();
      if (!take(post, metric) || metric.tensor < 0 || metric.tensor >= program.tensors_size()) {
        return garbled();
      }
    }
    if (header.stepFailed != 0) return decodeStatus(post);
    stop.Update(decodeStatus(post));
  }
  std::ranges::sort(owned, {}, &OwnedMetric::tensor);
  std::vector<Metric> metrics;
  metrics.reserve(owned.size());
  for (const auto& [tensor, value] : owned) {
    metrics.push_back({program.tensors(static_cast<int>(tensor)).name(), value});
  }
  MW_RETURN_IF_ERROR(observer({step, Clock::now(), metrics}));
  return stop;
}

}  // namespace

absl::Status relayStep(ProcessGroup& processes, const program::Program& program, int64_t step,
                       const absl::Status& failure, std::span<const OwnedMetric> metrics,
                       StepObserver observer) {
  absl::Status stop = failure;
  if (processes.isFirst()) {
    MW_RETURN_IF_ERROR(failure);
  } else if (failure.ok()) {
    stop = observer({step, Clock::now()});
  }
  constexpr std::string_view kRelaying = "reporting the metrics";
  MW_ASSIGN_OR_RETURN(const auto posts,
                      processes.gather(encodePost(!failure.ok(), metrics, stop), kRelaying));
  if (processes.isFirst()) MW_RETURN_IF_ERROR(reportPosts(program, step, posts, observer));
  // A process that has asked to stop waits here until the first has come to this step and aborted.
  if (!stop.ok() || step % kMostStepsAhead == 0)
    stop.Update(processes.share("", kRelaying).status());
  return stop;
}

}  // namespace meshwright
