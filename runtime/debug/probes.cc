#include "runtime/debug/probes.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "runtime/io/input_limits.h"
#include "runtime/support/errors.h"

namespace meshwright {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, kind, text, reads, isResult)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeList, probes, loss, updates, coarsestFloat, hasLocalMap)

namespace {

constexpr std::array<std::string_view, 4> kExposureNames = {"nothing", "values", "gradients",
                                                            "health"};

bool isInOrder(const ProbeList& list) {
  const auto isBelow = [](int index, size_t end) {
    return index >= 0 && static_cast<size_t>(index) < end;
  };
  const size_t count = list.probes.size();
  for (size_t index = 0; index < count; ++index) {
    for (int read : list.probes[index].reads) {
      if (!isBelow(read, index)) return false;
    }
  }
  return (list.loss == -1 || isBelow(list.loss, count)) &&
         std::ranges::all_of(list.updates, [&](const auto& update) {
           return isBelow(update.first, count) && isBelow(update.second, count);
         });
}

}  // namespace

std::string_view exposureName(Exposure exposure) {
  return kExposureNames[static_cast<size_t>(exposure)];
}

absl::StatusOr<Exposure> exposureNamed(std::string_view name) {
  const auto* found = std::ranges::find(kExposureNames, name);
  if (found != kExposureNames.end()) return static_cast<Exposure>(found - kExposureNames.begin());
  return invalidInput("cannot expose '", name, "'; choose from values, gradients and health");
}

std::string probeName(size_t index) { return absl::StrCat("probe ", index); }

std::string encodeProbes(const ProbeList& list) {
  return nlohmann::json(list).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<ProbeList> parseProbes(std::string_view text) {
  absl::Status unreadable = invalidInput(
      "cannot read dist-compile's list of probes; use dist-compile and dist-run of one release");
  if (!checkJsonLimits(text).ok()) return unreadable;
  try {
    auto list = nlohmann::json::parse(text).get<ProbeList>();
    if (!isInOrder(list)) return unreadable;
    return list;
  } catch (const nlohmann::json::exception&) {
    return unreadable;
  }
}

}  // namespace meshwright
