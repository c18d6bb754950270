#include "passes/codegen/group_writer.h"

#include "llvm/ADT/IntEqClasses.h"

namespace meshwright {

program::GroupSet groupsInRows(DenseIntElementsAttr rows) {
  program::GroupSet set;
  for (auto [position, rank] : llvm::enumerate(rows.getValues<int64_t>())) {
    if (position % rows.getType().getDimSize(1) == 0) set.add_groups();
    set.mutable_groups()->rbegin()->add_ranks(static_cast<int32_t>(rank));
  }
  return set;
}

program::GroupSet groupsConnectedBy(DenseIntElementsAttr pieces) {
  constexpr size_t kColumns = exec::StartOp::kPieceColumns;
  const Shape table(pieces.getValues<int64_t>());
  llvm::IntEqClasses connected;
  for (ArrayRef<int64_t> row = table; !row.empty(); row = row.drop_front(kColumns)) {
    connected.grow(std::max(row[0], row[1]) + 1);
    connected.join(row[0], row[1]);
  }
  connected.compress();

  program::GroupSet set;
  std::vector<program::GroupSet::Group*> groups(connected.getNumClasses());
  DenseMap<int64_t, int> members;  // By rank.
  for (ArrayRef<int64_t> row = table; !row.empty(); row = row.drop_front(kColumns)) {
    program::GroupSet::Group*& group = groups[connected[row[0]]];
    if (!group) group = set.add_groups();
    const auto memberOf = [&](int64_t rank) {
      auto [entry, isNew] = members.try_emplace(rank, group->ranks_size());
      if (isNew) group->add_ranks(static_cast<int32_t>(rank));
      return entry->second;
    };
    program::Piece& piece = *group->add_pieces();
    piece.set_sender(memberOf(row[0]));
    piece.set_receiver(memberOf(row[1]));
    piece.set_source_offset(row[2]);
    piece.set_destination_offset(row[3]);
    piece.set_count(row[4]);
  }
  return set;
}

}  // namespace meshwright
