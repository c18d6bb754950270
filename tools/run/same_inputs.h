// What the processes of a dist-run must have in common, as facts for checkAgreement().
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/comm/agreement.h"
#include "runtime/program/program_file.h"

namespace meshwright {

struct Request;

// Of the options, those that decide which calls a process makes, or what it computes.
std::vector<Fact> factsOf(const Request& request, const ProgramFile& file);

// Tensors are compared whole up to 16 MiB in all, and beyond that by samples from all over each.
// `flag` names the files.
absl::Status checkSameData(std::string_view flag, std::span<const TensorFile> files,
                           const program::Program& program, ProcessGroup& processes);
absl::Status checkSameWeights(const TensorSet& weights, ProcessGroup& processes);

}  // namespace meshwright
