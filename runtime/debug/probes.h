// What the compiler and the runtime agree on about a program's variants, which show inner values.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

// What a variant has as further outputs.
enum class Exposure : uint8_t {
  kNothing,
  kValues,     // The result of each of the model's ops.
  kGradients,  // The loss's gradient for each of those and each parameter, last to first.
  kHealth,     // For each float of the forward and the backward pass, its Health as a scalar.
};

// As `dist-compile --expose` spells it.
std::string_view exposureName(Exposure exposure);
absl::StatusOr<Exposure> exposureNamed(std::string_view name);

// A tensor has the greatest of its elements'.
enum class Health : uint8_t { kFinite, kMinusInfinity, kInfinity, kNan };

struct VariantRequest {
  bool oneRank = false;
  Exposure exposure = Exposure::kNothing;
};

struct Probe {
  enum class Kind : uint8_t { kOp, kInput, kState, kConstant };

  Kind kind = Kind::kOp;
  std::string text;        // "nn.log at model.mlir:5:8", or "the parameter 'w'".
  std::vector<int> reads;  // The earlier probes from which it is computed.
  bool isResult = false;   // Whether it leaves the step.
};

struct ProbeList {
  std::vector<Probe> probes;  // In the order in which they are computed.
  int loss = -1;
  // For the probe of a parameter, that of its gradient; for a buffer's, that of its next value.
  std::map<int, int> updates;
  program::DataType coarsestFloat = program::F32;  // Of all that the step rounds to.
  bool hasLocalMap = false;
};

// The name of the output that shows a probe.
std::string probeName(size_t index);

std::string encodeProbes(const ProbeList& list);
absl::StatusOr<ProbeList> parseProbes(std::string_view text);

}  // namespace meshwright
