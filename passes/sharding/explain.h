// Says which sharding each value got and from which annotation, and why each collective is there.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

class Explanation {
 public:
  Explanation() = default;
  /// The module's reshards are lowered, and it is not partitioned yet.
  explicit Explanation(ModuleOp module);

  /// The values and the collectives whose names match the glob, or whose source locations hold the
  /// text. Empty if there are none.
  std::string about(StringRef pattern) const;

 private:
  struct Entry {
    std::string name;
    std::string place;
    std::string text;
    bool isCollective = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace meshwright
