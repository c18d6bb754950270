// What a data position means.
#pragma once

#include <cstdint>
#include <optional>

namespace meshwright {

struct DataOrder {
  std::optional<int64_t> shuffleSeed;
  int64_t batchRows = 0;  // 0 if every step took the same batch.
  int64_t extraRows = 0;  // Taken beyond whole batches, before the batch's size was changed.

  bool operator==(const DataOrder&) const = default;
};

}  // namespace meshwright
