// The values of a model that a plan can refer to.
#pragma once

#include <map>

#include "dialects/nn/ops.h"

namespace meshwright {

/// On a parameter: its other names.
inline constexpr StringLiteral kAliasesAttr = "nn.aliases";

inline constexpr StringLiteral kLayerOutputSuffix = ":output";
inline bool isLayerOutput(StringRef name) { return name.ends_with(kLayerOutputSuffix); }

class NamedValues {
 public:
  /// Inputs, parameters and buffers.
  static NamedValues sources(Block& body);
  static NamedValues parameters(Block& body);
  static NamedValues buffers(Block& body);
  /// Outputs, and values with an `nn.name`.
  static NamedValues computed(Block& body);
  /// The last value that each layer computes, as "blocks.0.norm:output".
  static NamedValues layerOutputs(Block& body);

  const std::vector<std::string>& names() const { return names_; }
  ArrayRef<Value> find(const std::string& name) const;

 private:
  void add(StringRef name, Value value);
  /// A tied weight answers to each of its names.
  void addSource(nn::Source source);

  std::vector<std::string> names_;  // In the model's order.
  std::map<std::string, SmallVector<Value, 1>> values_;
};

}  // namespace meshwright
