#include "runtime/io/tensor_set.h"

#include <new>

#include "runtime/io/file.h"
#include "runtime/io/npz.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor) {
  const auto bytes = checkedByteSize(byteWidth(tensor.type), tensor.shape);
  if (!bytes) return invalidInput("the shape ", formatShape(tensor.shape), " is impossible");
  return allocateTensorData(tensor, *bytes);
}

absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor, size_t bytes) {
  void* memory = ::operator new(bytes, std::nothrow);
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is not enough memory for a tensor of ", formatBytes(bytes)));
  }
  const std::span data(static_cast<std::byte*>(memory), bytes);
  tensor.owner = std::shared_ptr<void>(memory, [](void* block) { ::operator delete(block); });
  tensor.data = data;
  return data;
}

absl::Status checkDataSize(std::string_view name, const HostTensor& tensor) {
  if (checkedByteSize(byteWidth(tensor.type), tensor.shape) == std::ssize(tensor.data)) {
    return absl::OkStatus();
  }
  return invalidInput("tensor '", name, "' is ", elementTypeName(tensor), " ",
                      formatShape(tensor.shape), " but has ", tensor.data.size(), " bytes");
}

std::string_view elementTypeName(const HostTensor& tensor) {
  return tensor.foreignType.empty() ? dataTypeName(tensor.type) : tensor.foreignType;
}

std::vector<std::string> tensorNames(const TensorSet& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

absl::StatusOr<TensorSet> readTensorFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  const std::string_view text = asText(file->bytes());
  if (text.starts_with("\x93NUMPY")) {
    return invalidInput("'", path, "' is a single .npy array, which has no name; write it with ",
                        "numpy.savez(path, name=array)");
  }
  const bool isZip = text.starts_with("PK\3\4") || text.starts_with("PK\5\6");
  auto tensors = isZip ? parseNpz(file->bytes(), file) : parseSafetensors(file->bytes(), file);
  if (tensors.ok()) return tensors;
  return withPrefix(tensors.status(), absl::StrCat("'", path, "' is not a valid ",
                                                   isZip ? ".npz" : "safetensors", " file: "));
}

}  // namespace meshwright
