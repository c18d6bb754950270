// The file that makes a folder a checkpoint; see docs/formats.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executor/data_order.h"
#include "runtime/program/portion.h"

namespace meshwright {

inline constexpr int kCheckpointFormatVersion = 2;
inline constexpr std::string_view kManifestName = "checkpoint.json";

struct Manifest {
  // A portion of a tensor, stored under the tensor's name in a safetensors file of the folder.
  struct Piece {
    std::string file;
    Portion portion;
    bool isFlat = false;              // If not, it is its whole block.
    std::vector<uint32_t> checksums;  // One for each `blockBytes` of it.

    std::vector<int64_t> storedShape() const {
      return isFlat ? std::vector{portion.elements()} : partShape(portion.block);
    }
  };
  struct Tensor {
    std::string name;
    program::Tensor::Role role = program::Tensor::ROLE_UNSPECIFIED;
    program::DataType type = program::DATA_TYPE_UNSPECIFIED;
    std::vector<int64_t> shape;
    std::vector<Piece> pieces;  // They tile the shape.
    std::string masterOf;
    std::vector<std::string> aliases;
  };

  int64_t generation = 0;  // How many saves this folder has seen, which keeps their files apart.
  int64_t steps = 0;
  int64_t firstStep = 0;  // Of the checkpoint of another folder from which the job set out.
  int64_t dataPosition = 0;
  std::optional<DataOrder> dataOrder;
  uint64_t blockBytes = 0;
  std::map<std::string, uint32_t> headerChecksums;  // By file. Version 1 has none.
  std::vector<Tensor> tensors;
};

// "parameter", "buffer" or "optimizer_state".
std::string roleName(program::Tensor::Role role);

std::string encodeManifest(const Manifest& manifest);
absl::StatusOr<Manifest> parseManifest(std::string_view text);

}  // namespace meshwright
