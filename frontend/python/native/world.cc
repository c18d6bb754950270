#include "frontend/python/native/world.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "frontend/python/native/binding.h"
#include "runtime/launch/last_resort.h"

namespace meshwright::python {

World::World() {
  membership_.launch = require(detectLaunch());
  exitWhenStuck("meshwright: ");
}

World& World::instance() {
  // Never destroyed: MPI's threads may outlive the statics.
  static auto* const world = new World();
  return *world;
}

const Membership& World::join(bool isForGpus, Clock::duration timeout) {
  if (!hasJoined_) membership_ = require(joinLaunch(launch(), isForGpus, timeout));
  hasJoined_ = true;
  return membership_;
}

void World::leave(const std::string& failure) {
  ProcessGroup& processes = *membership_.processes;
  if (failure.empty()) return meet(processes, "ends");
  if (hasJoined_) processes.abort(processes.inThisRank(absl::AbortedError(failure)));
}

void World::close() { require(membership_.processes->finish(absl::OkStatus())); }

void meet(ProcessGroup& processes, const std::string& action) {
  meet(processes, action, "", [](std::span<const std::string>) { return absl::OkStatus(); });
}

void meet(ProcessGroup& processes, const std::string& action, const std::string& note,
          NoteJudge judge) {
  if (processes.size() == 1) return;
  const std::string purpose = "a call that " + action;
  std::vector<std::string> actions;
  std::vector<std::string> notes;
  const std::string own = action + '\0' + note;
  for (const std::string& text : require(processes.gather(own, purpose))) {
    const size_t end = text.find('\0');
    actions.push_back(text.substr(0, end));
    notes.push_back(text.substr(end + 1));
  }
  const auto odd =
      std::ranges::find_if(actions, [&](const auto& other) { return other != action; });
  if (odd != actions.end()) {
    const absl::Status failure = absl::FailedPreconditionError(
        absl::StrCat("process 0 ", action, " while process ", odd - actions.begin(), " ", *odd,
                     "; make the same calls in every process, and test the rank only to print"));
    processes.abort(failure);
    require(failure);
  }
  const absl::Status verdict = processes.isFirst() ? judge(notes) : absl::OkStatus();
  require(decodeStatus(require(processes.share(encodeStatus(verdict), purpose))));
}

}  // namespace meshwright::python
