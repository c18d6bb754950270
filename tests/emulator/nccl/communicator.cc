#include "tests/emulator/nccl/communicator.h"

#include <random>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/core/settings.h"

namespace meshwright::emulator {
namespace {

const char* lastDetail = "";

}  // namespace

Communicator::Communicator(std::unique_ptr<SharedMemory> shared, int ownRank, int ranks,
                           bool blocking)
    : memory(std::move(shared)),
      rank(ownRank),
      size(ranks),
      isBlocking(blocking),
      resource(currentDevice(), absl::StrCat("an NCCL communicator of ", ranks, " ranks")) {}

std::string Communicator::describe(int member) const {
  const Member& other = room().members[member];
  return absl::StrCat("rank ", member, " (GPU ", other.gpu,
                      other.state == Member::State::kFinalized ? ", finalized" : "",
                      other.state == Member::State::kAborted ? ", aborted" : "", ")");
}

void Communicator::requireIdle() const {
  require(!pending_, "an earlier call on the communicator is in progress; ",
          "poll ncclCommGetAsyncError until it gives ncclSuccess");
}

ncclResult_t Communicator::start(Pending call) {
  if (isBlocking) return finish(call);
  static std::mt19937_64 random(settings().seed);
  pending_ = std::move(call.poll);
  pollsToRefuse_ = random() % 2;
  return ncclInProgress;
}

ncclResult_t Communicator::finish(const Pending& call) {
  ncclResult_t result = ncclInProgress;
  blockUntil([&] { return (result = call.poll()) != ncclInProgress; }, call.awaited);
  if (result != ncclSuccess) error = result;
  return result;
}

ncclResult_t Communicator::pollState() {
  if (!pending_) return error;
  const ncclResult_t result = pollsToRefuse_-- > 0 ? ncclInProgress : pending_();
  if (result != ncclInProgress) {
    pending_ = nullptr;
    if (result != ncclSuccess) error = result;
  }
  return error == ncclSuccess ? result : error;
}

void Communicator::abort() {
  self().state = Member::State::kAborted;
  pending_ = nullptr;
  resource.release();
}

ncclResult_t failWith(ncclResult_t error, const char* detail) {
  lastDetail = detail;
  return error;
}

const char* lastErrorDetail() { return lastDetail; }

}  // namespace meshwright::emulator
