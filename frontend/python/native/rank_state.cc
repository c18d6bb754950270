#include "frontend/python/native/rank_state.h"

#include <algorithm>

#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::python {
namespace {

absl::Status readPiece(Executor& executor, int tensor, program::DataType type, TensorPiece& piece) {
  piece.portion = executor.portionOf(tensor);
  piece.values = {.type = type, .shape = {piece.portion.elements()}};
  if (piece.portion.elements() == 0) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> bytes, allocateTensorData(piece.values));
  return executor.read(tensor, bytes);
}

void onRank(Session& session, int rank, absl::FunctionRef<absl::Status(Executor&)> work) {
  if (std::ranges::count(session.transport().localRanks(), rank) == 0) {
    require(invalidInput("this process does not run rank ", rank, " of the program's ",
                         session.program().world_size()));
  }
  require(session.onEveryRank([&](Executor& executor) {
    return executor.rank() == rank ? work(executor) : absl::OkStatus();
  }));
}

bool eachRankHas(const program::Program& source, int from, const program::Program& destination,
                 int to) {
  if (!setsState(source.tensors(from).type(), destination.tensors(to).type())) return false;
  for (int rank = 0; rank < source.world_size(); ++rank) {
    const Portion held = heldPortion(source, source.tensors(from), rank);
    const Portion needed = heldPortion(destination, destination.tensors(to), rank);
    const bool isCovered = held.block == needed.block && held.range.begin <= needed.range.begin &&
                           needed.range.end <= held.range.end;
    if (needed.elements() > 0 && !isCovered) return false;
  }
  return true;
}

}  // namespace

TensorPiece readHeld(Session& session, int tensor, int rank) {
  TensorPiece piece;
  onRank(session, rank, [&](Executor& executor) {
    return readPiece(executor, tensor, session.program().tensors(tensor).type(), piece);
  });
  return piece;
}

void writeHeld(Session& session, int tensor, int rank, const HostTensor& values) {
  const program::Tensor& described = session.program().tensors(tensor);
  const TensorPiece piece{heldPortion(session.program(), described, rank), values};
  if (values.shape != Sizes{piece.portion.elements()} ||
      !setsState(values.type, described.type())) {
    require(invalidInput("these are not rank ", rank, "'s values of '", described.name(), "'"));
  }
  onRank(session, rank, [&](Executor& executor) { return executor.write(tensor, {&piece, 1}); });
}

bool copyWithinRanks(Session& source, int from, Session& destination, int to) {
  const program::Program& theirs = source.program();
  const program::Program& ours = destination.program();
  if (ours.world_size() != theirs.world_size() || !source.checkStateIsWhole().ok()) return false;
  const int precise = source.masterOf(from).value_or(from);
  const bool keepsType = theirs.tensors(from).type() == ours.tensors(to).type();
  std::vector<std::pair<int, int>> copies = {{keepsType ? from : precise, to}};
  if (const std::optional<int> master = destination.masterOf(to)) {
    copies.emplace_back(precise, *master);
  }
  for (const auto& [read, written] : copies) {
    if (!eachRankHas(theirs, read, ours, written)) return false;
  }
  for (const auto& [read, written] : copies) {
    std::vector<TensorPiece> pieces(ours.world_size());
    require(source.onEveryRank([&](Executor& executor) {
      return readPiece(executor, read, theirs.tensors(read).type(), pieces[executor.rank()]);
    }));
    require(destination.onEveryRank([&](Executor& executor) {
      return executor.write(written, {&pieces[executor.rank()], 1});
    }));
  }
  return true;
}

}  // namespace meshwright::python
