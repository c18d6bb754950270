#include "runtime/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "runtime/io/file_kind.h"
#include "runtime/io/input_limits.h"
#include "runtime/io/safetensors_header.h"
#include "runtime/program/data_type.h"
#include "runtime/support/checked_size.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

absl::StatusOr<TensorSet> parseSafetensors(std::span<const std::byte> bytes,
                                           const std::shared_ptr<const void>& owner) {
  uint64_t headerBytes = 0;
  if (bytes.size() <= sizeof headerBytes) {
    return invalidInput("it has only ", bytes.size(), " bytes; write or copy it again");
  }
  std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
  bytes = bytes.subspan(sizeof headerBytes);
  if (bytes.front() != std::byte{'{'}) {
    return invalidInput("it does not start with a safetensors header; write it with the ",
                        "safetensors package");
  }
  if (headerBytes > kMostSafetensorsHeaderBytes) {
    return invalidInput("its header has ", headerBytes, " bytes, and the limit is ",
                        kMostSafetensorsHeaderBytes, "; write it with the safetensors package");
  }
  if (headerBytes > bytes.size()) {
    return invalidInput("it is truncated inside its header of ", headerBytes,
                        " bytes; write or copy it again");
  }
  MW_ASSIGN_OR_RETURN(SafetensorsOutline outline,
                      parseSafetensorsHeader(asText(bytes.first(headerBytes))));
  bytes = bytes.subspan(headerBytes);

  std::ranges::sort(outline.places, {},
                    [](const auto& place) { return std::tie(place.begin, place.end); });
  int64_t position = 0;
  for (const auto& [entry, begin, end] : outline.places) {
    auto& [name, tensor] = *entry;
    if (begin != position) {
      return invalidInput("tensor '", name, "' starts at byte ", begin,
                          " of the data, but the one before it ends at ", position);
    }
    if (std::cmp_greater(end, bytes.size())) {
      return invalidInput("it is truncated: tensor '", name, "' ends at byte ", end,
                          " of the data, which has ", bytes.size(), "; write or copy it again");
    }
    position = end;
    tensor.data = bytes.subspan(begin, end - begin);
    tensor.owner = owner;
  }
  if (std::cmp_not_equal(position, bytes.size())) {
    return invalidInput(bytes.size() - position, " stray bytes follow its last tensor");
  }
  return std::move(outline.tensors);
}

absl::StatusOr<TensorSet> readSafetensors(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  auto tensors = parseSafetensors(file->bytes(), file);
  if (tensors.ok()) return tensors;
  return asErrorOfFile(tensors.status(), path, "safetensors");
}

absl::StatusOr<SafetensorsHeader> encodeSafetensorsHeader(const TensorSet& tensors) {
  using Json = nlohmann::json;
  absl::Status tooMany =
      invalidInput(tensors.size(), " tensors are too many for one safetensors file");
  if (tensors.size() > kMostTensors) return tooMany;
  SafetensorsHeader header{.order = tensorNames(tensors)};
  // Wider types go first, which aligns every tensor.
  std::ranges::stable_sort(header.order, std::greater(), [&](const std::string& name) {
    return byteWidth(tensors.at(name).type);
  });
  // Hugging Face's loaders want to be told that the tensors are laid out as PyTorch's are.
  Json document = {{kSafetensorsMetadata, {{"format", "pt"}}}};
  int64_t position = 0;
  for (const std::string& name : header.order) {
    const HostTensor& tensor = tensors.at(name);
    const int64_t width = byteWidth(tensor.type);
    const auto end = checkedSum(position, checkedByteSize(width, tensor.shape));
    if (width == 0 || !end || !checkShapeLimits(width, tensor.shape).ok() ||
        name == kSafetensorsMetadata) {
      return invalidInput("safetensors cannot hold the tensor '", name, "', which is ",
                          elementTypeName(tensor), " ", formatShape(tensor.shape));
    }
    document[name] = {{"dtype", dataTypeCode(tensor.type)},
                      {"shape", tensor.shape},
                      {"data_offsets", {position, *end}}};
    position = *end;
  }
  std::string text = document.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  if (length > kMostSafetensorsHeaderBytes) return tooMany;
  header.bytes = absl::StrCat(asText(std::as_bytes(std::span(&length, 1))), text);
  return header;
}

absl::Status appendSafetensors(AtomicFile& file, const SafetensorsHeader& header,
                               const TensorSet& tensors) {
  MW_RETURN_IF_ERROR(file.write(header.bytes));
  for (const std::string& name : header.order) {
    const HostTensor& tensor = tensors.at(name);
    MW_RETURN_IF_ERROR(checkDataSize(name, tensor));
    MW_RETURN_IF_ERROR(file.write(tensor.data));
  }
  return absl::OkStatus();
}

absl::Status writeSafetensors(const std::string& path, const TensorSet& tensors) {
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader header, encodeSafetensorsHeader(tensors));
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(appendSafetensors(file, header, tensors));
  return file.commit();
}

}  // namespace meshwright
