#include "tests/emulator/nccl/exchange.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/nccl/deadlock.h"
#include "tests/emulator/nccl/elements.h"

namespace meshwright::emulator {
namespace {

struct Plan {
  std::vector<Request> requests;
  bool hasRun = false;
};

bool isExposedToFaults(const Plan& plan) {
  const Request& first = plan.requests.front();
  return first.communicator->self().gpu == kFaultyGpu && first.signature.isCollective();
}

// One message, out or in. In a collective each member writes to every member, so none ends before
// all have begun.
struct Leg {
  enum class State { kWaiting, kPosted, kDone };

  const Request* request;
  int peer;
  bool isOutgoing;
  State state = State::kWaiting;
  std::vector<std::byte> received;

  Mailbox& mailbox() const {
    const Communicator& communicator = *request->communicator;
    Room& room = communicator.room();
    auto& boxes = request->signature.isCollective() ? room.collectives : room.sends;
    return isOutgoing ? boxes[communicator.rank][peer] : boxes[peer][communicator.rank];
  }
  uint64_t bytes() const {
    return request->signature.count * elementBytes(request->signature.type);
  }
};

void post(Leg& leg, Execution& execution) {
  const Request& request = *leg.request;
  const SharedMemory& memory = *request.communicator->memory;
  Mailbox& box = leg.mailbox();
  if (box.capacity < leg.bytes()) {
    box.capacity = std::bit_ceil(leg.bytes() | 8);
    box.offset = sizeof(Room) + request.communicator->room().dataBytes.fetch_add(box.capacity);
    require(box.offset + box.capacity <= memory.bytes(), "the messages are too large to emulate");
  }
  const uint64_t piece = request.signature.kind == Kind::kReduceScatter ? leg.peer : 0;
  std::copy_n(execution.read(request.source.begin + piece * leg.bytes(), leg.bytes()), leg.bytes(),
              memory.data() + box.offset);
  box.signature = request.signature;
  box.isFull = true;
  leg.state = request.signature.isCollective() ? Leg::State::kDone : Leg::State::kPosted;
}

void collect(Leg& leg) {
  const Communicator& communicator = *leg.request->communicator;
  Mailbox& box = leg.mailbox();
  Signature expected = leg.request->signature;
  if (expected.kind == Kind::kReceive) expected.kind = Kind::kSend;
  if (box.signature != expected) {
    violation("mismatch: ", describe(leg.request->signature), " on ",
              communicator.describe(communicator.rank), " meets ", describe(box.signature), " on ",
              communicator.describe(leg.peer));
  }
  const std::byte* data = communicator.memory->data() + box.offset;
  leg.received.assign(data, data + leg.bytes());
  box.isFull = false;
  leg.state = Leg::State::kDone;
}

// Says whether anything happened.
bool advance(Leg& leg, Execution& execution) {
  if (leg.mailbox().isFull == leg.isOutgoing) return false;
  if (!leg.isOutgoing) {
    collect(leg);
  } else if (leg.state == Leg::State::kWaiting) {
    post(leg, execution);
  } else {
    leg.state = Leg::State::kDone;
  }
  return true;
}

// Reduces from the last rank to the first, since NCCL does not promise the order of the ranks.
void writeResult(const Request& request, const std::vector<Leg>& legs, Execution& execution) {
  const Signature& signature = request.signature;
  bool isFirst = true;
  for (const Leg& leg : std::views::reverse(legs)) {
    if (leg.request != &request || leg.isOutgoing) continue;
    const uint64_t bytes = leg.bytes();
    const bool gathers = signature.kind == Kind::kAllGather;
    std::byte* place =
        execution.write(request.destination.begin + (gathers ? leg.peer * bytes : 0), bytes);
    if (std::exchange(isFirst, false) || gathers) {
      std::ranges::copy(leg.received, place);
    } else {
      reduce(signature.type, signature.reduction, {place, bytes}, leg.received.data());
    }
  }
}

void requireOrderedAfterLast(const Execution& execution) {
  Footprint& last = immortal<std::map<Ordinal, Footprint>>()[execution.device];
  require(execution.predecessors.at(last.lane) >= last.tick, "no event orders ",
          execution.footprint.name, " and ", last.name,
          "; the NCCL operations of a device need one order");
  last = execution.footprint;
}

// One run of a plan.
class Exchange {
 public:
  explicit Exchange(std::shared_ptr<Plan> plan) : plan_(std::move(plan)) {
    for (const Request& request : plan_->requests) communicators_.insert(request.communicator);
    for (const auto& communicator : communicators_) ++communicator->queuedOperations;
  }
  ~Exchange() {
    for (const auto& communicator : communicators_) --communicator->queuedOperations;
  }

  bool step(Execution& execution) {
    if (std::ranges::any_of(communicators_, &Communicator::isAborted)) return true;
    if (!watch_) begin(execution);
    if (isStalled_) return false;
    const bool moved = advanceAll(execution);
    if (moved) watch_->moved();
    if (std::ranges::any_of(legs_, [](const Leg& leg) { return leg.state != Leg::State::kDone; })) {
      if (!moved) reportWait(execution);
      return false;
    }
    for (const Request& request : plan_->requests) writeResult(request, legs_, execution);
    return true;
  }

 private:
  void begin(Execution& execution) {
    requireOrderedAfterLast(execution);
    plan_->hasRun = true;
    watch_.emplace(execution.device);
    watch_->moved();
    for (const Request& request : plan_->requests) {
      if (!request.signature.isCollective()) {
        legs_.push_back({&request, request.peer, request.signature.kind == Kind::kSend});
        continue;
      }
      for (int peer = 0; peer < request.communicator->size; ++peer) {
        legs_.push_back({&request, peer, /*isOutgoing=*/true});
        legs_.push_back({&request, peer, /*isOutgoing=*/false});
      }
    }
    Communicator& communicator = *plan_->requests.front().communicator;
    const bool isExposed = isExposedToFaults(*plan_);
    if (isExposed && strikes(Fault::kNcclAsyncError)) {
      communicator.error = failWith(ncclRemoteError, "the emulated network has failed");
    }
    isStalled_ = communicator.error != ncclSuccess || (isExposed && strikes(Fault::kStallRank));
    if (isStalled_) execution.waitingFor = "an abort";
  }

  bool advanceAll(Execution& execution) {
    bool moved = false;
    std::set<std::pair<const Mailbox*, bool>> busy;
    for (Leg& leg : legs_) {
      const std::pair end(&leg.mailbox(), leg.isOutgoing);
      if (leg.state == Leg::State::kDone || busy.contains(end)) continue;
      moved |= advance(leg, execution);
      if (leg.state != Leg::State::kDone) busy.insert(end);
    }
    return moved;
  }

  void reportWait(Execution& execution) {
    std::vector<SharedMemory::Key> awaited;
    execution.waitingFor.clear();
    for (const Leg& leg : legs_) {
      const Communicator& communicator = *leg.request->communicator;
      const SharedMemory::Key& board = communicator.room().members[leg.peer].board;
      const bool isOwnShare =
          leg.request->signature.isCollective() && leg.peer == communicator.rank;
      if (leg.state == Leg::State::kDone || isOwnShare || std::ranges::count(awaited, board)) {
        continue;
      }
      absl::StrAppend(&execution.waitingFor, awaited.empty() ? "" : ", and ",
                      communicator.describe(leg.peer), " to match its ",
                      describe(leg.request->signature));
      awaited.push_back(board);
    }
    watch_->stayed(absl::StrCat("GPU ", settings().gpus[execution.device], " waits for ",
                                execution.waitingFor),
                   awaited);
  }

  std::shared_ptr<Plan> plan_;
  std::set<std::shared_ptr<Communicator>> communicators_;
  std::vector<Leg> legs_;
  std::optional<DeadlockWatch> watch_;
  bool isStalled_ = false;
};

// The fault: a plan trades its requests with the one before it, if that has yet to run.
void maybeSwap(const std::shared_ptr<Plan>& plan) {
  if (!isExposedToFaults(*plan)) return;
  const Request& first = plan->requests.front();
  std::weak_ptr<Plan>& last = immortal<std::weak_ptr<Plan>>();
  const std::shared_ptr<Plan> previous = std::exchange(last, plan).lock();
  if (previous && !previous->hasRun &&
      previous->requests.front().signature.isCaptured == first.signature.isCaptured &&
      strikes(Fault::kSwapCollectives)) {
    std::swap(previous->requests, plan->requests);
    last.reset();
  }
}

}  // namespace

Work exchangeWork(std::vector<Request> requests) {
  std::string name = describe(requests.front().signature);
  if (requests.size() > 1) absl::StrAppend(&name, " and the rest of its group");
  auto tokens = std::make_shared<std::vector<std::shared_ptr<void>>>();
  for (const Request& request : requests) tokens->push_back(request.communicator->graphToken);
  const auto plan = std::make_shared<Plan>(std::move(requests));
  maybeSwap(plan);
  const auto instantiate = [plan]() -> Step {
    return [exchange = std::make_shared<Exchange>(plan)](Execution& execution) {
      return exchange->step(execution);
    };
  };
  return {std::move(name), instantiate, std::move(tokens)};
}

}  // namespace meshwright::emulator
