// Texts that lie among a program file's weights, compressed, and that no step reads.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/program/program_file.h"

namespace meshwright {

// What the program was compiled from: MLIR without weights, and a plan in text format.
inline constexpr std::string_view kModelAttachment = "meshwright:model";
inline constexpr std::string_view kPlanAttachment = "meshwright:plan";
// A ProbeList, in the programs that are made for debugging.
inline constexpr std::string_view kProbesAttachment = "meshwright:probes";

absl::Status attach(TensorSet& weights, std::string_view name, std::string_view text);

bool hasAttachment(const ProgramFile& file, std::string_view name);
absl::StatusOr<std::string> readAttachment(const ProgramFile& file, std::string_view name);

}  // namespace meshwright
