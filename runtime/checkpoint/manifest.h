// The file that makes a folder a checkpoint; see docs/formats.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program/layout.h"

namespace meshwright {

inline constexpr int kCheckpointFormatVersion = 1;
inline constexpr std::string_view kManifestName = "checkpoint.json";

struct Manifest {
  // A part of a tensor, stored under the tensor's name in a safetensors file of the folder.
  struct Piece {
    std::string file;
    TensorPart part;
    uint32_t checksum = 0;  // CRC-32C of its bytes.
  };
  struct Tensor {
    std::string name;
    program::Tensor::Role role = program::Tensor::ROLE_UNSPECIFIED;
    program::DataType type = program::DATA_TYPE_UNSPECIFIED;
    std::vector<int64_t> shape;
    std::vector<Piece> pieces;  // They tile the shape.
  };

  int64_t generation = 0;  // How many saves this folder has seen, which keeps their files apart.
  int64_t steps = 0;
  int64_t dataPosition = 0;
  std::vector<Tensor> tensors;
};

// "parameter", "buffer" or "optimizer_state".
std::string roleName(program::Tensor::Role role);

std::string encodeManifest(const Manifest& manifest);
absl::StatusOr<Manifest> parseManifest(std::string_view text);
// NotFound if there is no checkpoint.
absl::StatusOr<Manifest> readManifest(const std::string& folder);

}  // namespace meshwright
