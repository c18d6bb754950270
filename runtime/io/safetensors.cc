#include "runtime/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <tuple>

#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using Json = nlohmann::json;
using Event = Json::parse_event_t;

constexpr uint64_t kMostHeaderBytes = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  HostTensor tensor;
  int64_t begin = 0;
  int64_t end = 0;
};

// The width of an element in bits, for the format's types that Meshwright lacks too.
std::optional<int64_t> bitWidth(std::string_view code) {
  if (const auto type = dataTypeFromCode(code)) return 8 * byteWidth(*type);
  if (code == "U64" || code == "C64") return 64;
  if (code == "U32") return 32;
  if (code == "U16") return 16;
  if (code.starts_with("F8_")) return 8;
  if (code.starts_with("F6_")) return 6;
  if (code == "F4") return 4;
  return std::nullopt;
}

std::optional<std::vector<int64_t>> sizeList(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return std::nullopt;
    }
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Entry> parseEntry(const std::string& name, const Json& object) {
  const auto dtype = object.find("dtype");
  auto shape = sizeList(object, "shape");
  const auto offsets = sizeList(object, "data_offsets");
  if (dtype == object.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2) {
    return invalidInput("tensor '", name, "' lacks a well-formed dtype, shape or data_offsets");
  }
  const auto code = dtype->get<std::string>();
  const auto width = bitWidth(code);
  if (!width) return invalidInput("tensor '", name, "' has the unknown dtype '", code, "'");

  Entry entry{.name = name, .begin = offsets->front(), .end = offsets->back()};
  const auto bits = checkedByteSize(*width, *shape);
  if (!bits || *bits % 8 != 0 || *bits / 8 != entry.end - entry.begin) {
    return invalidInput("tensor '", name, "' is ", code, " ", formatShape(*shape),
                        ", which does not fill its data_offsets ", formatShape(*offsets));
  }
  entry.tensor.type = dataTypeFromCode(code).value_or(program::DATA_TYPE_UNSPECIFIED);
  if (entry.tensor.type == program::DATA_TYPE_UNSPECIFIED) entry.tensor.foreignType = code;
  entry.tensor.shape = *std::move(shape);
  return entry;
}

absl::Status checkMetadata(const Json& metadata) {
  if (metadata.is_null()) return absl::OkStatus();
  if (metadata.is_object() && std::ranges::all_of(metadata, &Json::is_string)) {
    return absl::OkStatus();
  }
  return invalidInput("its ", kMetadataKey, " is not a map of strings");
}

// Takes each entry as the parser finishes it. A finished document would hide repeated names.
absl::StatusOr<std::vector<Entry>> parseHeader(std::string_view text) {
  std::vector<Entry> entries;
  std::set<std::string> names;
  std::string name;
  absl::Status status;
  const auto take = [&](const Json& value) -> absl::Status {
    if (name == kMetadataKey) return checkMetadata(value);
    MW_ASSIGN_OR_RETURN(entries.emplace_back(), parseEntry(name, value));
    return absl::OkStatus();
  };
  const auto onEvent = [&](int depth, Event event, Json& value) {
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      if (!names.insert(name).second) status.Update(invalidInput("'", name, "' appears twice"));
      return true;
    }
    if (status.ok()) status = take(value);
    return false;
  };
  if (Json::parse(text, onEvent, /*allow_exceptions=*/false).is_discarded()) {
    return invalidInput("its header is not valid JSON");
  }
  MW_RETURN_IF_ERROR(status);
  return entries;
}

}  // namespace

absl::StatusOr<TensorSet> parseSafetensors(std::span<const std::byte> bytes,
                                           const std::shared_ptr<const void>& owner) {
  uint64_t headerBytes = 0;
  if (bytes.size() <= sizeof headerBytes) {
    return invalidInput("it has only ", bytes.size(), " bytes; write or copy it again");
  }
  std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
  bytes = bytes.subspan(sizeof headerBytes);
  if (headerBytes > kMostHeaderBytes || bytes.front() != std::byte{'{'}) {
    return invalidInput("it does not start with a safetensors header; write it with the ",
                        "safetensors package");
  }
  if (headerBytes > bytes.size()) {
    return invalidInput("it is truncated inside its header of ", headerBytes,
                        " bytes; write or copy it again");
  }
  MW_ASSIGN_OR_RETURN(std::vector<Entry> entries, parseHeader(asText(bytes.first(headerBytes))));
  bytes = bytes.subspan(headerBytes);

  std::ranges::sort(entries, {}, [](const Entry& e) { return std::tie(e.begin, e.end); });
  TensorSet tensors;
  int64_t position = 0;
  for (Entry& entry : entries) {
    if (entry.begin != position) {
      return invalidInput("tensor '", entry.name, "' starts at byte ", entry.begin,
                          " of the data, but the one before it ends at ", position);
    }
    if (std::cmp_greater(entry.end, bytes.size())) {
      return invalidInput("it is truncated: tensor '", entry.name, "' ends at byte ", entry.end,
                          " of the data, which has ", bytes.size(), "; write or copy it again");
    }
    position = entry.end;
    entry.tensor.data = bytes.subspan(entry.begin, entry.end - entry.begin);
    entry.tensor.owner = owner;
    tensors.emplace(std::move(entry.name), std::move(entry.tensor));
  }
  if (std::cmp_not_equal(position, bytes.size())) {
    return invalidInput(bytes.size() - position, " stray bytes follow its last tensor");
  }
  return tensors;
}

absl::StatusOr<TensorSet> readSafetensors(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  auto tensors = parseSafetensors(file->bytes(), file);
  if (tensors.ok()) return tensors;
  return withPrefix(tensors.status(),
                    absl::StrCat("'", path, "' is not a valid safetensors file: "));
}

absl::StatusOr<SafetensorsHeader> encodeSafetensorsHeader(const TensorSet& tensors) {
  SafetensorsHeader header{.order = tensorNames(tensors)};
  // Wider types go first, which aligns every tensor.
  std::ranges::stable_sort(header.order, std::greater(), [&](const std::string& name) {
    return byteWidth(tensors.at(name).type);
  });
  // Hugging Face's loaders want to be told that the tensors are laid out as PyTorch's are.
  Json document = {{kMetadataKey, {{"format", "pt"}}}};
  int64_t position = 0;
  for (const std::string& name : header.order) {
    const HostTensor& tensor = tensors.at(name);
    const auto bytes = checkedByteSize(byteWidth(tensor.type), tensor.shape);
    if (byteWidth(tensor.type) == 0 || !bytes || name == kMetadataKey) {
      return invalidInput("safetensors cannot hold the tensor '", name, "', which is ",
                          elementTypeName(tensor), " ", formatShape(tensor.shape));
    }
    document[name] = {{"dtype", dataTypeCode(tensor.type)},
                      {"shape", tensor.shape},
                      {"data_offsets", {position, position + *bytes}}};
    position += *bytes;
  }
  std::string text = document.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  if (length > kMostHeaderBytes) {
    return invalidInput(tensors.size(), " tensors are too many for one safetensors file");
  }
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
