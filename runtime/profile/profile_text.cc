// A profile as tables, and as JSON.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/profile/profile.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

constexpr size_t kLeastRows = 10;
constexpr size_t kMostRows = 40;
constexpr double kLeastShare = 0.001;
constexpr size_t kWidestName = 64;
constexpr size_t kMostListedRanks = 8;

// Without the folders of its file.
std::string shortLocation(std::string text) {
  const size_t line = text.rfind(':');
  const size_t slash = line == std::string::npos ? line : text.rfind('/', line);
  if (slash != std::string::npos) {
    const size_t bracket = text.rfind(" (", slash);
    const size_t begin = bracket == std::string::npos ? 0 : bracket + 2;
    text.erase(begin, slash + 1 - begin);
  }
  return text;
}

// Names come from the model, and a terminal must not obey them.
std::string printable(std::string text) {
  std::ranges::replace_if(text, absl::ascii_iscntrl, '?');
  return text;
}

std::string rate(double amount, double seconds) {
  if (amount == 0 || seconds == 0) return "";
  const double billions = amount / seconds / 1e9;
  return absl::StrFormat("%.*f", billions < 100 ? 1 : 0, billions);
}

std::string shareOfLimit(const ProfileRow& row) {
  const double least = row.arithmeticSeconds + row.memorySeconds;
  if (least == 0 || row.seconds == 0) return "";
  return absl::StrFormat("%.0f%% %s", 100 * least / row.seconds,
                         row.arithmeticSeconds > row.memorySeconds ? "arith" : "mem  ");
}

class Table {
 public:
  Table(std::string& text, double stepSeconds) : text_(text), stepSeconds_(stepSeconds) {}

  void addHeading(std::string_view what) {
    addLine({"ms", "step", "calls", "GFLOP/s", "GB/s", "of limit"}, what);
  }

  void add(const ProfileRow& row, std::string_view what) {
    addLine({absl::StrFormat("%.*f", stepSeconds_ < 0.01 ? 4 : 2, row.seconds * 1e3),
             absl::StrFormat("%.1f%%", stepSeconds_ == 0 ? 0 : 100 * row.seconds / stepSeconds_),
             absl::StrCat(row.calls), rate(row.flops, row.seconds), rate(row.bytes, row.seconds),
             shareOfLimit(row)},
            what);
  }

 private:
  void addLine(const std::array<std::string, 6>& cells, std::string_view what) {
    absl::StrAppendFormat(&text_, "%9s %6s %5s %7s %6s %10s  %s\n", cells[0], cells[1], cells[2],
                          cells[3], cells[4], cells[5],
                          printable(std::string(absl::StripTrailingAsciiWhitespace(what))));
  }

  std::string& text_;
  const double stepSeconds_;
};

void addHeader(const ClassProfile& profile, std::string& text) {
  const std::span ranks(profile.ranks);
  std::string who = formatRanks(ranks.first(std::min(ranks.size(), kMostListedRanks)));
  if (ranks.size() > kMostListedRanks) {
    absl::StrAppend(&who, " and ", ranks.size() - kMostListedRanks, " more");
  }
  absl::StrAppendFormat(&text, "Profile of %s: %.4g ms ", who, profile.total.seconds * 1e3);
  if (profile.isWarm) {
    absl::StrAppend(&text, "a step, over ", profile.steps, " after the first\n");
  } else {
    text += "in the first step, which is slower than the rest; give --steps 5 or more\n";
  }
  text += "Limits of a rank:";
  for (const auto& [type, flops] : profile.limits.matmulRates) {
    absl::StrAppend(&text, " ", rate(flops, 1), " GFLOP/s in ", dataTypeName(type), ";");
  }
  text += " GB/s by size:";
  for (std::string_view gap = " "; const auto& [bytes, copied] : profile.limits.copyRates) {
    absl::StrAppend(&text, std::exchange(gap, ", "), rate(copied, 1), " at ", formatBytes(bytes));
  }
  text += "\n\n";
}

void addRows(const ClassProfile& profile, Table& table) {
  std::span rows(profile.rows);
  const auto matters = [&](const ProfileRow& row) {
    return row.seconds >= kLeastShare * profile.total.seconds;
  };
  const auto count =
      std::clamp<size_t>(std::ranges::count_if(rows, matters), kLeastRows, kMostRows);
  const std::span shown = rows.first(std::min(count, rows.size()));
  size_t width = 0;
  for (const ProfileRow& row : shown) width = std::clamp(row.name.size(), width, kWidestName);
  table.addHeading(absl::StrFormat("%-*s  place", width, "instruction"));
  for (const ProfileRow& row : shown) {
    std::string place = row.locations.empty() ? "" : shortLocation(row.locations.front());
    if (row.locations.size() > 1) absl::StrAppend(&place, " +", row.locations.size() - 1);
    table.add(row, absl::StrFormat("%-*s  %s", width, row.name, place));
  }
  ProfileRow rest;
  for (const ProfileRow& row : rows.subspan(shown.size())) {
    rest.calls += row.calls;
    rest.seconds += row.seconds;
  }
  if (rest.calls > 0) table.add(rest, absl::StrCat(rows.size() - shown.size(), " more"));
}

nlohmann::ordered_json asJson(const ProfileRow& row) {
  nlohmann::ordered_json json;
  if (!row.kind.empty()) json["kind"] = row.kind;
  if (!row.name.empty()) json.update({{"name", row.name}, {"locations", row.locations}});
  json.update({{"calls", row.calls},
               {"ms", row.seconds * 1e3},
               {"flops", row.flops},
               {"bytes", row.bytes},
               {"arithmetic_limit_ms", row.arithmeticSeconds * 1e3},
               {"memory_limit_ms", row.memorySeconds * 1e3}});
  return json;
}

}  // namespace

std::string formatProfile(std::span<const ClassProfile> classes) {
  std::string text;
  for (const ClassProfile& profile : classes) {
    if (!text.empty()) text += "\n";
    addHeader(profile, text);
    Table table(text, profile.total.seconds);
    table.addHeading("kind");
    for (const ProfileRow& kind : profile.kinds) table.add(kind, kind.kind);
    table.add(profile.total, "all");
    text += "\n";
    addRows(profile, table);
  }
  return text;
}

std::string formatProfileAsJson(std::span<const ClassProfile> classes) {
  using Json = nlohmann::ordered_json;
  Json all = Json::array();
  for (const ClassProfile& profile : classes) {
    Json& json = all.emplace_back(Json{{"ranks", profile.ranks},
                                       {"steps", profile.steps},
                                       {"flops_per_second", Json::object()},
                                       {"bytes_per_second", Json::object()},
                                       {"total", asJson(profile.total)}});
    for (const auto& [type, flops] : profile.limits.matmulRates) {
      json["flops_per_second"][std::string(dataTypeName(type))] = flops;
    }
    for (const auto& [bytes, copied] : profile.limits.copyRates) {
      json["bytes_per_second"][absl::StrCat(bytes)] = copied;
    }
    for (const ProfileRow& kind : profile.kinds) json["kinds"].push_back(asJson(kind));
    for (const ProfileRow& row : profile.rows) json["instructions"].push_back(asJson(row));
  }
  return Json{{"classes", all}}.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace meshwright
