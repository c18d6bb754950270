// Barriers, shuffles and votes. The scheduler gathers their threads before they run.
#include "absl/strings/str_cat.h"
#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

enum class Shuffle { kUp, kDown, kButterfly, kIndex };

// The lane that `lane` reads, or -1 if that would be outside its segment.
int sourceLane(Shuffle mode, int lane, uint64_t operand, uint64_t bounds) {
  const int distance = operand & 31;
  const int segmentBits = bounds >> 8 & 31;
  const int first = lane & segmentBits;
  const int limit = first | (bounds & 31 & ~segmentBits);
  if (mode == Shuffle::kUp) return lane - distance >= limit ? lane - distance : -1;
  int source = first | (distance & ~segmentBits);
  if (mode == Shuffle::kDown) source = lane + distance;
  if (mode == Shuffle::kButterfly) source = lane ^ distance;
  return source <= limit ? source : -1;
}

template <Shuffle Mode>
void shuffle(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const Row values = warp.input(instruction.in[0]);
  forEachLane(lanes, [&](int lane) {
    const int found = sourceLane(Mode, lane, warp.input(instruction.in[1])[lane],
                                 warp.input(instruction.in[2])[lane]);
    const int source = found < 0 ? lane : found;
    if (!(warp.input(instruction.in[Instruction::kMemberMask])[lane] >> source & 1))
      warp.fail(instruction, lane, absl::StrCat("reads lane ", source, ", which its mask omits"));
    warp.output(instruction.out[0])[lane] = values[source];
    if (instruction.out[1] != kNoSlot) warp.output(instruction.out[1])[lane] = found >= 0;
  });
}

enum class Vote { kAll, kAny, kUniform, kBallot };

template <Vote Mode>
void vote(const Instruction& instruction, Warp& warp, Lanes lanes) {
  Lanes ayes = 0;
  forEachLane(lanes, [&](int lane) { ayes |= (warp.input(instruction.in[0])[lane] & 1) << lane; });
  forEachLane(lanes, [&](int lane) {
    const Lanes members = warp.input(instruction.in[Instruction::kMemberMask])[lane];
    const Lanes ballot = ayes & members;
    uint64_t& result = warp.output(instruction.out[0])[lane];
    if (Mode == Vote::kAll) result = ballot == members;
    if (Mode == Vote::kAny) result = ballot != 0;
    if (Mode == Vote::kUniform) result = ballot == members || ballot == 0;
    if (Mode == Vote::kBallot) result = ballot;
  });
}

bool decodeShuffle(Statement& s) {
  if (s.arguments.empty() || s.instruction.type != Type{Type::kBits, 32}) return false;
  if (std::vector<Slot>& results = s.arguments[0].slots; results.size() == 2) {
    s.instruction.out[1] = results.back();
    results.pop_back();
  }
  if (s.accept("up")) return s.emit(shuffle<Shuffle::kUp>, 4);
  if (s.accept("down")) return s.emit(shuffle<Shuffle::kDown>, 4);
  if (s.accept("bfly")) return s.emit(shuffle<Shuffle::kButterfly>, 4);
  return s.accept("idx") && s.emit(shuffle<Shuffle::kIndex>, 4);
}

bool decodeVote(Statement& s) {
  if (!s.bindOperands(2)) return false;
  s.instruction.in[Instruction::kMemberMask] = s.instruction.in[1];
  if (s.accept("all")) return s.emit(vote<Vote::kAll>);
  if (s.accept("any")) return s.emit(vote<Vote::kAny>);
  if (s.accept("uni")) return s.emit(vote<Vote::kUniform>);
  return s.accept("ballot") && s.emit(vote<Vote::kBallot>);
}

}  // namespace

bool decodeSynchronization(Statement& s) {
  if (!s.accept("sync")) return false;
  s.instruction.flow = Instruction::Flow::kWarpCollective;
  if (s.name == "shfl") return decodeShuffle(s);
  if (s.name == "vote") return decodeVote(s);
  // Only barriers for the whole block. Their numbers mean nothing, as all must be at the same one.
  s.accept("cta");
  s.accept("aligned");
  s.instruction.flow = Instruction::Flow::kBarrier;
  return s.arguments.size() == 1 && s.emit([](const Instruction&, Warp&, Lanes) {});
}

}  // namespace meshwright::ptx
