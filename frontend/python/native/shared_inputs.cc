#include "frontend/python/native/shared_inputs.h"

#include <algorithm>
#include <map>

#include "runtime/comm/stalls.h"
#include "runtime/io/checksums.h"
#include "runtime/io/file.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"

namespace meshwright::python {
namespace {

constexpr int64_t kSampleWindows = 64;
constexpr int64_t kSampleWindowBytes = 4096;

/// All of a small portion, or else windows that are spread from its start to its end.
std::vector<Portion> windowsOf(const Portion& portion, int64_t width) {
  const int64_t length = kSampleWindowBytes / width;
  if (portion.elements() <= kSampleWindows * length) return {portion};
  std::vector<Portion> windows;
  windows.reserve(kSampleWindows);
  for (int64_t window = 0; window < kSampleWindows; ++window) {
    const int64_t first = (portion.elements() - length) * window / (kSampleWindows - 1);
    windows.push_back(portion.slice(first, length));
  }
  return windows;
}

/// `parties` has the ranks that gave each checksum.
absl::Status differenceIn(const std::string& argument,
                          const std::map<std::string_view, std::vector<int>>& parties) {
  const auto bySize = [](const auto& party) {
    return std::pair(std::ssize(party.second), -party.second.front());
  };
  const std::vector<int>& most = std::ranges::max_element(parties, {}, bySize)->second;
  std::vector<int> odd;
  for (const auto& [sum, ranks] : parties) {
    if (ranks != most) odd.insert(odd.end(), ranks.begin(), ranks.end());
  }
  std::ranges::sort(odd);
  return invalidInput(formatRanks(odd), odd.size() > 1 ? " differ" : " differs", " from ",
                      formatRanks(most), " in the argument '", argument,
                      "', of which they read the same part; pass the same values in every "
                      "process, and give whatever draws or shuffles them the same seed");
}

}  // namespace

SharedInputs::SharedInputs(const program::Program& program, int rank) {
  for (int index = 0; index < program.tensors_size(); ++index) {
    const program::Tensor& tensor = program.tensors(index);
    if (tensor.role() != program::Tensor::INPUT) continue;
    const Portion whole = allOf(wholePart(globalShape(tensor)));
    const int64_t width = byteWidth(tensor.type());
    Input input{.tensor = index, .name = tensor.name()};
    int64_t taken = 0;
    for (auto& [portion, ranks] : distinctPortions(program, tensor)) {
      if (ranks.size() < 2) continue;
      std::ranges::sort(ranks);
      input.readers.push_back(ranks);
      if (!std::ranges::binary_search(ranks, rank)) continue;
      for (const Portion& window : windowsOf(portion, width)) {
        forEachSharedRun(whole, window, [&](const ElementRun& run) {
          input.sample.push_back({run.source, taken + run.destination, run.count});
        });
        taken += window.elements();
      }
    }
    input.sampleBytes = taken * width;
    buffer_.resize(std::max(buffer_.size(), input.sampleBytes));
    if (!input.readers.empty()) inputs_.push_back(std::move(input));
  }
}

std::string SharedInputs::checksums(const Dataset& data, int64_t position, int64_t steps) {
  const int64_t batches = std::min(steps, data.wholeBatches());
  std::string sums;
  for (const Input& input : inputs_) {
    uint32_t sum = 0;
    for (int64_t batch = 0; batch < batches; ++batch) {
      // The step itself reports a value that cannot be read.
      if (!data.read(input.tensor, position + batch, input.sample, buffer_.data()).ok()) break;
      sum = checksum(asText(std::span(buffer_).first(input.sampleBytes)), sum);
    }
    sums += asText(std::as_bytes(std::span(&sum, 1)));
  }
  return sums;
}

absl::Status SharedInputs::compare(std::span<const std::string> byRank) const {
  for (int rank = 0; const std::string& sums : byRank) {
    if (sums.size() != inputs_.size() * sizeof(uint32_t)) {
      return invalidInput("rank ", rank,
                          " runs another function than rank 0; make the same calls in every "
                          "process");
    }
    ++rank;
  }
  for (size_t offset = 0; const Input& input : inputs_) {
    for (const std::vector<int>& readers : input.readers) {
      std::map<std::string_view, std::vector<int>> parties;
      for (const int rank : readers) {
        parties[std::string_view(byRank[rank]).substr(offset, sizeof(uint32_t))].push_back(rank);
      }
      if (parties.size() > 1) return differenceIn(input.name, parties);
    }
    offset += sizeof(uint32_t);
  }
  return absl::OkStatus();
}

}  // namespace meshwright::python
