// Finds out whether processes whose ranks read the same part of an input were given the same
// values.
#pragma once

#include <string>
#include <vector>

#include "runtime/executor/dataset.h"

namespace meshwright::python {

class SharedInputs {
 public:
  SharedInputs(const program::Program& program, int rank);

  /// A checksum for each input, of what this rank would read in those steps. A large part is
  /// sampled.
  std::string checksums(const Dataset& data, int64_t position, int64_t steps);
  /// Takes every rank's checksums.
  absl::Status compare(std::span<const std::string> byRank) const;

 private:
  struct Input {
    int tensor = 0;
    std::string name;
    std::vector<std::vector<int>> readers;  // For each part that has several.
    std::vector<ElementRun> sample;         // Empty unless this rank is among them.
    size_t sampleBytes = 0;
  };

  std::vector<Input> inputs_;
  std::vector<std::byte> buffer_;
};

}  // namespace meshwright::python
