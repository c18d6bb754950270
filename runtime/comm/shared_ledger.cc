#include "runtime/comm/shared_ledger.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <thread>
#include <utility>

namespace meshwright {
namespace {

using namespace std::chrono_literals;

std::span<int> membersOf(SharedLedger::Group& group) {
  return {reinterpret_cast<int*>(&group + 1), group.size};
}

}  // namespace

void SharedLedger::Group::sleepUnless(absl::FunctionRef<bool()> ready, Clock::duration limit) {
  ++sleepers;
  const uint32_t seen = changes;
  const timespec timeout{.tv_sec = limit / 1s, .tv_nsec = (limit % 1s) / 1ns};
  if (!ready()) syscall(SYS_futex, &changes, FUTEX_WAIT, seen, &timeout, nullptr, 0);
  --sleepers;
}

void SharedLedger::Group::notify() {
  if (sleepers == 0) return;
  ++changes;
  syscall(SYS_futex, &changes, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

template <typename Record>
Record* SharedLedger::follow(Link& link, size_t extraBytes,
                             absl::FunctionRef<void(Record&)> describe) {
  const auto at = [&](uint64_t offset) { return reinterpret_cast<Record*>(&region_[offset]); };
  uint64_t known = link;
  if (known != 0) return at(known);
  const size_t bytes = sizeof(Record) + extraBytes + (-extraBytes % alignof(Record));
  const uint64_t fresh = sizeof(Header) + header().used.fetch_add(bytes);
  if (fresh + bytes > region_.size()) return nullptr;
  describe(*at(fresh));
  // Another process may have been quicker.
  return at(link.compare_exchange_strong(known, fresh) ? fresh : known);
}

SharedLedger::Group* SharedLedger::groupOf(std::span<const int> members) {
  for (Link* link = &header().firstGroup;;) {
    auto* group = follow<Group>(*link, members.size_bytes(), [&](Group& fresh) {
      fresh.size = members.size();
      std::ranges::copy(members, membersOf(fresh).begin());
    });
    if (group == nullptr || std::ranges::equal(membersOf(*group), members)) return group;
    link = &group->next;
  }
}

SharedLedger::Meeting* SharedLedger::meetingAt(Link& link, size_t members, uint64_t signature) {
  return follow<Meeting>(link, members * sizeof(Seat),
                         [&](Meeting& fresh) { fresh.signature = signature; });
}

bool SharedLedger::beginAccess() {
  ++header().accessors;
  if (header().isForbidden == 0) return true;
  endAccess();
  return false;
}

void SharedLedger::endAccess() { --header().accessors; }

void SharedLedger::forbidAccess() {
  if (std::exchange(hasForbidden_, true)) return;
  header().isForbidden = 1;
  // Whoever has died during an access never ends it.
  const Clock::time_point end = Clock::now() + 1s;
  while (header().accessors > 0 && Clock::now() < end) std::this_thread::sleep_for(100us);
}

}  // namespace meshwright
