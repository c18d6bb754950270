// Checks the places that differ between the ranks of a class.
#pragma once

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"

namespace meshwright::validation {

// `operand` lies in the arena before it is shifted.
absl::Status checkShift(const program::RankClass& rankClass, const program::TaskCall& call,
                        const program::Operand& operand, int64_t alignment);

// That the two buffers overlap only as the schema allows. `start` is valid otherwise.
absl::Status checkTransferPlaces(const program::Program& program,
                                 const program::RankClass& rankClass, const program::TaskCall& call,
                                 const program::Start& start);

}  // namespace meshwright::validation
