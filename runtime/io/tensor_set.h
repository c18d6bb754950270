// Named tensors in the host's memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

static_assert(std::endian::native == std::endian::little, "Tensor files are mapped, not decoded.");

// Dense and row-major. Copies share the data.
struct HostTensor {
  program::DataType type = program::DATA_TYPE_UNSPECIFIED;
  std::vector<int64_t> shape;
  std::span<const std::byte> data;    // May be unaligned.
  std::shared_ptr<const void> owner;  // Keeps `data` alive.
  // A file's name for a type that Meshwright lacks; `type` is then unspecified. Such a tensor is
  // an error only for a reader that needs it.
  std::string foreignType;
};

using TensorSet = std::map<std::string, HostTensor>;

struct TensorFile {
  std::string path;
  TensorSet tensors;
};

// In bytes. Of the foreign types, only the unsigned "U16", "U32" and "U64" have more than 0.
int64_t elementWidth(const HostTensor& tensor);

// Gives `tensor` uninitialized data for its type and shape, and returns them to be filled.
absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor);

// Gives `tensor` that many uninitialized bytes, and returns them to be filled.
absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor, size_t bytes);

// Whether `tensor` has as many bytes as its type and shape call for. One from a file always has.
absl::Status checkDataSize(std::string_view name, const HostTensor& tensor);

// "float32", or the file's name for a foreign type.
std::string_view elementTypeName(const HostTensor& tensor);

std::vector<std::string> tensorNames(const TensorSet& tensors);

// Reads safetensors, .npz or .npy, whichever the contents are. NAME.npy holds the tensor NAME.
absl::StatusOr<TensorSet> readTensorFile(const std::string& path);

// A folder stands for its files of those three kinds, in the order of their names.
absl::StatusOr<std::vector<TensorFile>> readDataFiles(std::span<const std::string> paths);

}  // namespace meshwright
