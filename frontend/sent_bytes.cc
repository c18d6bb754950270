#include "frontend/sent_bytes.h"

#include "llvm/ADT/STLExtras.h"
#include "runtime/program/data_type.h"

namespace meshwright {

std::vector<int64_t> sentBytes(const program::Start& start, const program::GroupSet::Group& group) {
  const int64_t width = byteWidth(start.type());
  const int count = group.ranks_size();
  const auto source = static_cast<int64_t>(start.source().bytes());
  std::vector<int64_t> sent(count);
  for (const program::Piece& piece : group.pieces()) {
    if (piece.sender() != piece.receiver()) sent[piece.sender()] += piece.count() * width;
  }
  for (int member = 0; member < count; ++member) {
    if (start.kind() == program::Start::ALL_REDUCE) {
      sent[member] = 2 * source * (count - 1) / count;
    } else if (start.kind() == program::Start::ALL_GATHER) {
      sent[member] = source * (count - 1);
    } else if (start.kind() == program::Start::REDUCE_SCATTER) {
      sent[member] = source - (start.counts(member) * width);
    } else if (start.kind() == program::Start::ALL_TO_ALL) {
      sent[member] = source - (start.counts((member * count) + member) * width);
    }
  }
  return sent;
}

std::map<int, int64_t> callsByTask(const program::RankClass& ranks) {
  std::map<int, int64_t> calls;
  for (const program::TaskCall& call : (ranks.has_train() ? ranks.train() : ranks.eval()).calls()) {
    ++calls[call.task()];
  }
  return calls;
}

Sender busiestSender(const program::Program& program, const program::RankClass& ranks) {
  std::vector<int64_t> byRank(program.world_size());  // Right only for those of the class.
  for (const auto [task, count] : callsByTask(ranks)) {
    for (const program::Instruction& instruction : ranks.tasks(task).instructions()) {
      if (!instruction.has_start()) continue;
      for (const auto& group : program.group_sets(instruction.start().group_set()).groups()) {
        const std::vector<int64_t> sent = sentBytes(instruction.start(), group);
        for (auto [rank, bytes] : llvm::zip_equal(group.ranks(), sent))
          byRank[rank] += count * bytes;
      }
    }
  }
  const int rank =
      *std::ranges::max_element(ranks.ranks(), {}, [&](int each) { return byRank[each]; });
  return {rank, byRank[rank]};
}

}  // namespace meshwright
