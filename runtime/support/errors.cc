#include "runtime/support/errors.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/support/printable.h"

namespace meshwright {
namespace {

size_t editDistanceIgnoringCase(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (differs ? 1 : 0)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

absl::Status withPrefix(const absl::Status& status, std::string_view prefix) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(prefix, status.message())};
}

absl::Status fileError(std::string_view action, std::string_view path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " '", path, "'"));
}

std::string formatShape(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string formatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " bytes");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

std::string formatNames(std::span<const std::string> names) {
  constexpr size_t kMostShown = 8;
  if (names.empty()) return "nothing";
  const auto shown = names.first(std::min(names.size(), kMostShown));
  std::string text = absl::StrCat("'", printable(absl::StrJoin(shown, "', '")), "'");
  if (names.size() > shown.size()) {
    absl::StrAppend(&text, " and ", names.size() - shown.size(), " more");
  }
  return text;
}

std::vector<std::string> similarNames(std::string_view name,
                                      std::span<const std::string> candidates) {
  constexpr size_t kMostSuggested = 3;
  std::vector<std::pair<size_t, std::string>> ranked;
  for (const std::string& candidate : candidates) {
    const bool differsByPrefix = absl::EndsWith(candidate, name) || absl::EndsWith(name, candidate);
    // The distance is at least this, which spares a very long name the search.
    size_t distance =
        std::max(name.size(), candidate.size()) - std::min(name.size(), candidate.size());
    if (!differsByPrefix && distance <= name.size() / 3) {
      distance = editDistanceIgnoringCase(name, candidate);
    }
    if (distance <= name.size() / 3 || differsByPrefix) ranked.emplace_back(distance, candidate);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kMostSuggested));
  std::vector<std::string> names;
  names.reserve(ranked.size());
  for (auto& [distance, candidate] : ranked) names.push_back(std::move(candidate));
  return names;
}

}  // namespace meshwright
