#include "runtime/checkpoint/file_names.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/checkpoint/manifest.h"

namespace meshwright {
namespace {

std::vector<std::string_view> numbersIn(std::string_view name) {
  return absl::StrSplit(name, absl::ByAnyChar("abcdefghijklmnopqrstuvwxyz-."), absl::SkipEmpty());
}

}  // namespace

std::string olderName(int64_t steps) { return absl::StrFormat("checkpoint-%d.json", steps); }

std::string asideName(int64_t steps, int64_t generation) {
  return absl::StrFormat("checkpoint-%d.save%d.json", steps, generation);
}

bool isAsideName(const std::string& name) {
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t steps = 0;
  int64_t generation = 0;
  return numbers.size() == 2 && absl::SimpleAtoi(numbers[0], &steps) &&
         absl::SimpleAtoi(numbers[1], &generation) && name == asideName(steps, generation);
}

bool isOlderName(const std::string& name) {
  if (isAsideName(name)) return true;
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t steps = 0;
  return numbers.size() == 1 && absl::SimpleAtoi(numbers[0], &steps) && name == olderName(steps);
}

bool isManifestName(const std::string& name) { return name == kManifestName || isOlderName(name); }

std::string shardName(int64_t generation, int rank) {
  return absl::StrFormat("meshwright-save%d-rank%d.safetensors", generation, rank);
}

std::string claimName(int64_t generation) {
  return absl::StrFormat("meshwright-save%d.claim", generation);
}

std::string restartNoteName(int64_t generation) {
  return absl::StrFormat("meshwright-save%d.restart", generation);
}

std::string unrelatedNoteName(int64_t generation) {
  return absl::StrFormat("meshwright-save%d.unrelated", generation);
}

std::optional<int64_t> generationOf(std::string_view name) {
  constexpr int64_t kMostSaves = int64_t{1} << 48;
  absl::ConsumeSuffix(&name, kUnfinishedSuffix);
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t generation = 0;
  if (numbers.empty() || !absl::SimpleAtoi(numbers[0], &generation) || generation > kMostSaves) {
    return std::nullopt;
  }
  int rank = 0;
  const bool isOfSave =
      name == claimName(generation) || name == restartNoteName(generation) ||
      name == unrelatedNoteName(generation) ||
      (absl::SimpleAtoi(numbers.back(), &rank) && name == shardName(generation, rank));
  return isOfSave ? std::optional(generation) : std::nullopt;
}

}  // namespace meshwright
