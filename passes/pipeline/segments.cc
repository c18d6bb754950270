#include "passes/pipeline/segments.h"

#include <algorithm>
#include <limits>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Regex.h"

namespace meshwright::pipeline {
namespace {

constexpr std::string_view kPatternPrefix = "layer:";

absl::Status invalid(const std::string& segment, const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("the segment \"", segment, "\" ", parts...));
}

/// "the model has 2 layers: up (Linear), down (Linear)".
std::string listOf(std::span<const Layer> layers) {
  constexpr size_t kMostShown = 20;
  std::string text = absl::StrCat("the model has ", layers.size(), " layer");
  if (layers.size() != 1) text += "s";
  for (const Layer& layer : layers.first(std::min(kMostShown, layers.size()))) {
    absl::StrAppend(&text, &layer == layers.data() ? ": " : ", ", layer.path);
    if (!layer.className.empty()) absl::StrAppend(&text, " (", layer.className, ")");
  }
  return layers.size() > kMostShown ? text + ", ..." : text;
}

llvm::Regex patternOf(const std::string& segment) {
  return {llvm::StringRef(segment).drop_front(kPatternPrefix.size()), llvm::Regex::IgnoreCase};
}

/// What does not divide goes to the last chunks, which keep the fewest activations.
Cuts uniformCuts(int64_t count, int64_t chunks) {
  Cuts cuts{0};
  for (int64_t left = chunks; left > 0; --left) {
    cuts.push_back(cuts.back() + (count / chunks) + (left <= count % chunks ? 1 : 0));
  }
  return cuts;
}

/// The least that the costliest chunk can cost, to within rounding.
double bottleneckOf(std::span<const Layer> layers, int64_t chunks, double total) {
  const auto fits = [&](double limit) {
    int64_t used = 1;
    double load = 0;
    for (const Layer& layer : layers) {
      if (layer.cost > limit) return false;
      if (load + layer.cost > limit) {
        ++used;
        load = 0;
      }
      load += layer.cost;
    }
    return used <= chunks;
  };
  constexpr double kPrecision = 1e-9;
  double low = 0;
  double high = total;
  while (high - low > kPrecision * total) {
    const double middle = (low + high) / 2;
    (fits(middle) ? high : low) = middle;
  }
  return high + (kPrecision * total);
}

/// Of the cuts whose costliest chunk is cheapest, the most even.
Cuts balancedCuts(std::span<const Layer> layers, int64_t chunks) {
  std::vector<double> before{0};
  for (const Layer& layer : layers) before.push_back(before.back() + layer.cost);
  const double limit = bottleneckOf(layers, chunks, before.back());
  const int64_t count = std::ssize(layers);
  constexpr double kImpossible = std::numeric_limits<double>::infinity();
  // By the number of layers that the chunks so far hold: the least sum of their costs' squares.
  std::vector<double> least(count + 1, kImpossible);
  least[0] = 0;
  std::vector<Cuts> starts(chunks, Cuts(count + 1));
  for (Cuts& startBefore : starts) {
    std::vector<double> next(count + 1, kImpossible);
    for (int64_t end = 1; end <= count; ++end) {
      for (int64_t start = end - 1; start >= 0 && before[end] - before[start] <= limit; --start) {
        const double cost = before[end] - before[start];
        if (least[start] + (cost * cost) >= next[end]) continue;
        next[end] = least[start] + (cost * cost);
        startBefore[end] = start;
      }
    }
    least = std::move(next);
  }
  Cuts cuts(chunks + 1, count);
  for (int64_t chunk = chunks - 1; chunk >= 0; --chunk)
    cuts[chunk] = starts[chunk][cuts[chunk + 1]];
  return cuts;
}

absl::StatusOr<Cuts> patternCuts(std::span<const Layer> layers, const std::string& segment,
                                 int64_t chunks) {
  const llvm::Regex pattern = patternOf(segment);
  if (std::string fault; !pattern.isValid(fault)) {
    return invalid(segment, "is not a regular expression: ", fault);
  }
  Cuts afterMatches;
  for (size_t index = 0; index < layers.size(); ++index) {
    const std::string& name = layers[index].className;
    if (!name.empty() && pattern.match(name)) afterMatches.push_back(index + 1);
  }
  const int64_t matches = std::ssize(afterMatches);
  if (matches == 0 || matches % chunks != 0) {
    return invalid(segment, "matches the classes of ", matches, " layers, which cannot be shared ",
                   "equally among ", chunks, " chunks; change it, or use \"balanced\"; ",
                   listOf(layers));
  }
  Cuts cuts{0};
  for (int64_t chunk = 1; chunk < chunks; ++chunk) {
    cuts.push_back(afterMatches[(chunk * (matches / chunks)) - 1]);
  }
  cuts.push_back(std::ssize(layers));
  return cuts;
}

absl::StatusOr<Cuts> listedCuts(std::span<const Layer> layers, const std::string& segment,
                                int64_t chunks) {
  Cuts cuts;
  for (const std::string_view entry : absl::StrSplit(segment, ',')) {
    if (absl::SimpleAtoi(entry, &cuts.emplace_back())) continue;
    return invalid(segment, R"(is none of "balanced", "uniform", "layer:PATTERN" or a list of )",
                   R"(cuts such as "0,4")");
  }
  if (std::ssize(cuts) == chunks) cuts.push_back(std::ssize(layers));
  if (std::ssize(cuts) != chunks + 1) {
    return invalid(segment, "has ", cuts.size(), " entries; give the first layer of each of the ",
                   chunks, " chunks");
  }
  if (cuts.front() != 0 || cuts.back() != std::ssize(layers) || !std::ranges::is_sorted(cuts)) {
    return invalid(segment, "must rise from 0 to the number of layers; ", listOf(layers));
  }
  return cuts;
}

}  // namespace

absl::StatusOr<Cuts> cutLayers(const std::vector<Layer>& layers, const std::string& segment,
                               int64_t chunks) {
  if (std::ssize(layers) < chunks) {
    return absl::InvalidArgumentError(absl::StrCat("the pipeline has ", chunks, " chunks, but ",
                                                   listOf(layers),
                                                   "; use fewer stages, or fewer virtual stages"));
  }
  if (segment == "uniform") return uniformCuts(std::ssize(layers), chunks);
  if (segment == "balanced") return balancedCuts(layers, chunks);
  if (segment.starts_with(kPatternPrefix)) return patternCuts(layers, segment, chunks);
  return listedCuts(layers, segment, chunks);
}

bool selectsClass(const std::string& segment, const std::string& className) {
  return segment.starts_with(kPatternPrefix) && !className.empty() &&
         patternOf(segment).match(className);
}

int64_t stageOfChunk(int64_t chunk, int64_t stages, bool turns) {
  const bool goesBack = turns && (chunk / stages) % 2 == 1;
  return goesBack ? stages - 1 - (chunk % stages) : chunk % stages;
}

}  // namespace meshwright::pipeline
