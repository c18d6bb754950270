#include "runtime/io/tensor_set.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <new>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "runtime/io/file.h"
#include "runtime/io/file_kind.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/npy.h"
#include "runtime/io/npz.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<std::string>> dataFilesIn(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string extension = absl::AsciiStrToLower(entry->path().extension().string());
    const bool isHidden = entry->path().filename().string().starts_with('.');
    if (!isHidden && (extension == ".npy" || extension == ".npz" || extension == ".safetensors")) {
      MW_RETURN_IF_ERROR(checkIsPlainFile(entry->path()));
      paths.push_back(entry->path());
    }
  }
  if (error) return invalidInput("cannot list '", folder, "': ", error.message());
  if (paths.empty()) {
    return invalidInput("the folder '", folder, "' has no .npy, .npz or .safetensors file; save ",
                        "each input there as NAME.npy");
  }
  std::ranges::sort(paths);
  return paths;
}

bool isNamedAsText(std::string_view path) {
  return std::ranges::any_of(std::array{".csv", ".tsv", ".txt", ".json", ".jsonl"},
                             [&](const char* end) { return absl::EndsWithIgnoreCase(path, end); });
}

}  // namespace

int64_t elementWidth(const HostTensor& tensor) {
  if (tensor.foreignType == "U16") return 2;
  if (tensor.foreignType == "U32") return 4;
  return tensor.foreignType == "U64" ? 8 : byteWidth(tensor.type);
}

absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor) {
  const auto bytes = checkedByteSize(elementWidth(tensor), tensor.shape);
  if (!bytes) return invalidInput("the shape ", formatShape(tensor.shape), " is impossible");
  return allocateTensorData(tensor, *bytes);
}

absl::StatusOr<std::span<std::byte>> allocateTensorData(HostTensor& tensor, size_t bytes) {
  MW_RETURN_IF_ERROR(checkMemoryFor("a tensor", bytes, "raise the limit, or free some"));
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
  if (checkedByteSize(elementWidth(tensor), tensor.shape) == std::ssize(tensor.data)) {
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
  MW_RETURN_IF_ERROR(checkIsDownloaded(path, text));
  const FileKind kind = kindOfFile(text);
  if (kind == FileKind::kTorchArchive) {
    return invalidInput("'", path, "' is a PyTorch .pt file, a pickle from torch.save; load it in ",
                        "PyTorch, and write the tensors with safetensors.torch.save_file");
  }
  if (kind == FileKind::kPickle) {
    return invalidInput("'", path, "' is a Python pickle, as from paddle.save or an older ",
                        "torch.save; load it in Python, and write the tensors with numpy.savez");
  }
  if (kind == FileKind::kOther && isNamedAsText(path)) {
    return invalidInput("'", path, "' is text, and only .safetensors, .npz and .npy files are ",
                        "read; load it in Python, and write its arrays with numpy.savez");
  }
  if (kind == FileKind::kNpy) {
    absl::StatusOr<HostTensor> array = parseNpy(file->bytes(), file);
    if (!array.ok()) return asErrorOfFile(array.status(), path, ".npy");
    return TensorSet{{fs::path(path).stem(), *std::move(array)}};
  }
  const bool isZip = kind == FileKind::kZip;
  auto tensors = isZip ? parseNpz(file->bytes(), file) : parseSafetensors(file->bytes(), file);
  if (tensors.ok()) return tensors;
  return asErrorOfFile(tensors.status(), path, isZip ? ".npz" : "safetensors");
}

absl::StatusOr<std::vector<TensorFile>> readDataFiles(std::span<const std::string> paths) {
  std::vector<TensorFile> files;
  for (const std::string& given : paths) {
    std::vector<std::string> members = {given};
    if (std::error_code error; fs::is_directory(given, error)) {
      MW_ASSIGN_OR_RETURN(members, dataFilesIn(given));
    }
    for (const std::string& path : members) {
      MW_ASSIGN_OR_RETURN(TensorSet tensors, readTensorFile(path));
      files.push_back({path, std::move(tensors)});
    }
  }
  return files;
}

}  // namespace meshwright
