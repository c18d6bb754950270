// A proof that a step's transfers finish, whose cost follows the classes of ranks and not the
// ranks.
#pragma once

#include <span>
#include <vector>

#include "runtime/program/program.pb.h"

namespace meshwright::validation {

struct Started {
  const program::Instruction* instruction;
  const program::Task* task;
  int microBatch;

  const program::Start& start() const { return instruction->start(); }
};

bool moveTheSame(const program::Start& a, const program::Start& b);
bool agree(const Started& a, const Started& b);

// Replays each class's queue as if all of its ranks moved together, so that a transfer waits for
// every class that its groups link. That only adds waits: if this finishes, so do the ranks. If it
// does not, they still may.
bool finishesInLockstep(const program::Program& program,
                        std::vector<std::span<const Started>> queues);

}  // namespace meshwright::validation
