#include "runtime/io/npz.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/io/file.h"
#include "runtime/io/zip.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::string descriptor;  // "<f4"
  bool fortranOrder = false;
  std::vector<int64_t> shape;
  size_t dataOffset = 0;
};

// What follows `'key':` in the text of a Python dictionary.
std::string_view valueOf(std::string_view dictionary, std::string_view key) {
  const std::string label = absl::StrCat("'", key, "':");
  const size_t position = dictionary.rfind(label);
  if (position == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(dictionary.substr(position + label.size()));
}

std::optional<NpyHeader> parseNpyHeader(std::string_view file) {
  std::string_view rest = file;
  if (!absl::ConsumePrefix(&rest, kNpyMagic) || rest.size() < 6) return std::nullopt;
  const int version = static_cast<unsigned char>(rest[0]);
  if (version < 1 || version > 3) return std::nullopt;
  const size_t lengthBytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, rest.data() + 2, lengthBytes);
  rest.remove_prefix(2 + lengthBytes);
  if (length > rest.size()) return std::nullopt;
  const std::string_view dictionary = rest.substr(0, length);

  NpyHeader header{.dataOffset = file.size() - rest.size() + length};
  std::string_view descriptor = valueOf(dictionary, "descr");
  const std::string_view order = valueOf(dictionary, "fortran_order");
  std::string_view shape = valueOf(dictionary, "shape");
  if (descriptor.empty() || order.empty() || !absl::ConsumePrefix(&shape, "(")) return std::nullopt;
  header.descriptor = absl::ConsumePrefix(&descriptor, "'")
                          ? descriptor.substr(0, descriptor.find('\''))
                          : "structured";
  header.fortranOrder = order.starts_with("True");
  shape = shape.substr(0, shape.find(')'));
  for (std::string_view size : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &header.shape.emplace_back())) return std::nullopt;
  }
  return header;
}

program::DataType typeOfDescriptor(std::string_view descriptor) {
  static constexpr std::pair<std::string_view, program::DataType> kTypes[] = {
      {"b1", program::BOOL}, {"i1", program::I8},  {"u1", program::U8},
      {"i2", program::I16},  {"i4", program::I32}, {"i8", program::I64},
      {"f2", program::F16},  {"f4", program::F32}, {"f8", program::F64}};
  for (const auto& [code, type] : kTypes) {
    if (descriptor.size() == 3 && descriptor.ends_with(code)) return type;
  }
  return program::DATA_TYPE_UNSPECIFIED;
}

// Unsigned integers get the names that safetensors has for them.
std::string foreignName(std::string_view descriptor) {
  if (descriptor.size() == 3 && descriptor[1] == 'u') {
    return absl::StrCat("U", 8 * (descriptor[2] - '0'));
  }
  return absl::StrCat("NumPy's '", descriptor, "'");
}

// A copy that is little-endian and in C order.
absl::StatusOr<HostTensor> normalize(const HostTensor& source, bool fortranOrder, bool bigEndian) {
  HostTensor result = source;
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(result));
  const int64_t width = elementWidth(source);
  const int64_t count = std::ssize(data) / width;
  for (int64_t from = 0; from < count; ++from) {
    int64_t to = from;
    if (fortranOrder) {
      to = 0;
      int64_t digits = from;
      for (int64_t size : source.shape) {
        to = to * size + digits % size;
        digits /= size;
      }
    }
    const auto element = data.subspan(to * width, width);
    std::memcpy(element.data(), &source.data[from * width], width);
    if (bigEndian) std::ranges::reverse(element);
  }
  return result;
}

absl::StatusOr<HostTensor> readArray(const ZipMember& member,
                                     const std::shared_ptr<const void>& owner) {
  HostTensor tensor{.data = member.contents, .owner = owner};
  if (member.deflated) {
    MW_ASSIGN_OR_RETURN(const auto inflated, allocateTensorData(tensor, member.size));
    MW_RETURN_IF_ERROR(inflateZipMember(member, inflated));
  }
  return parseNpy(tensor.data, tensor.owner);
}

}  // namespace

absl::StatusOr<HostTensor> parseNpy(std::span<const std::byte> bytes,
                                    const std::shared_ptr<const void>& owner) {
  const auto header = parseNpyHeader(asText(bytes));
  if (!header) return invalidInput("it has no well-formed .npy header");
  HostTensor tensor{.type = typeOfDescriptor(header->descriptor),
                    .shape = header->shape,
                    .data = bytes.subspan(header->dataOffset),
                    .owner = owner};
  if (tensor.type == program::DATA_TYPE_UNSPECIFIED) {
    tensor.foreignType = foreignName(header->descriptor);
    if (elementWidth(tensor) == 0) return tensor;
  }
  if (checkedByteSize(elementWidth(tensor), tensor.shape) != std::ssize(tensor.data)) {
    return invalidInput("it is ", elementTypeName(tensor), " ", formatShape(tensor.shape),
                        " but has ", tensor.data.size(), " bytes; write or copy it again");
  }
  const bool bigEndian = header->descriptor.starts_with('>');
  if (!header->fortranOrder && !bigEndian) return tensor;
  return normalize(tensor, header->fortranOrder, bigEndian);
}

absl::StatusOr<TensorSet> parseNpz(std::span<const std::byte> bytes,
                                   const std::shared_ptr<const void>& owner) {
  MW_ASSIGN_OR_RETURN(const std::vector<ZipMember> members, listZipMembers(bytes));
  TensorSet tensors;
  for (const ZipMember& member : members) {
    std::string_view name = member.name;
    if (name.ends_with("/data.pkl")) {
      return invalidInput("it is a pickle from torch.save; write the tensors with ",
                          "safetensors.torch.save_file");
    }
    if (!absl::ConsumeSuffix(&name, ".npy")) continue;
    auto tensor = readArray(member, owner);
    if (!tensor.ok()) return withPrefix(tensor.status(), absl::StrCat("array '", name, "': "));
    if (!tensors.emplace(name, *std::move(tensor)).second) {
      return invalidInput("'", name, "' appears twice");
    }
  }
  return tensors;
}

}  // namespace meshwright
