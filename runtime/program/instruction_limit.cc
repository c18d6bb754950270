#include "runtime/program/instruction_limit.h"

#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace meshwright {

absl::StatusOr<InstructionSet> instructionLimit() {
  const char* setting = std::getenv("MESHWRIGHT_MAX_ISA");
  const std::string name = absl::AsciiStrToLower(setting == nullptr ? "" : setting);
  if (name.empty() || name == "avx512") return InstructionSet::kAvx512;
  if (name == "avx2") return InstructionSet::kAvx2;
  if (name == "baseline") return InstructionSet::kBaseline;
  return absl::InvalidArgumentError(absl::StrCat(
      "MESHWRIGHT_MAX_ISA is '", setting, "'; unset it, or set it to baseline, avx2 or avx512"));
}

}  // namespace meshwright
