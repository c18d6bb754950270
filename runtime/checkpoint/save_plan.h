// Decides which rank writes which piece of a checkpoint.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.h"

namespace meshwright {

struct SavePlan {
  struct Entry {
    int tensor = 0;     // In Program.tensors.
    size_t saved = 0;   // In `tensors`.
    size_t piece = 0;   // Among that one's pieces.
    int64_t first = 0;  // Where the piece starts in what the rank holds.
  };
  using Shard = std::map<std::string, Entry>;  // By the tensor's name.

  const Manifest::Piece& pieceOf(const Entry& entry) const {
    return tensors[entry.saved].pieces[entry.piece];
  }

  std::vector<Manifest::Tensor> tensors;  // Their pieces have no file and no checksums yet.
  std::map<int, Shard> shards;            // By rank. One with nothing to write is left out.
};

// Each element is written once, and the ranks that hold the same state share its writing evenly.
SavePlan planSave(const program::Program& program);

}  // namespace meshwright
