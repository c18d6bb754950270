#include "runtime/io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "runtime/io/file.h"
#include "runtime/io/input_limits.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// Reads the few kinds of Python literal that a header has.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  bool isAtEnd() const { return absl::StripAsciiWhitespace(rest_).empty(); }

  bool take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  // With its escapes as they are.
  std::optional<std::string_view> string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    for (size_t end = 0; quote != '\0' && end < rest_.size(); end += rest_[end] == '\\' ? 2 : 1) {
      if (rest_[end] == quote) return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
    }
    return std::nullopt;
  }

  std::optional<bool> boolean() {
    if (take("True")) return true;
    return take("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<std::vector<int64_t>> tuple() {
    if (!take("(")) return std::nullopt;
    std::vector<int64_t> sizes;
    for (bool mayGoOn = true; !take(")"); mayGoOn = take(",")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (!mayGoOn || error != std::errc()) return std::nullopt;
      rest_.remove_prefix(end - rest_.data());
      take("L");  // As Python 2 wrote them.
    }
    return sizes;
  }

  bool skipList() {
    if (!take("[")) return false;
    for (int depth = 1; depth > 0;) {
      if (take("[")) {
        ++depth;
      } else if (take("]")) {
        --depth;
      } else if (rest_.starts_with('\'') || rest_.starts_with('"')) {
        if (!string()) return false;
      } else if (rest_.empty()) {
        return false;
      } else {
        rest_.remove_prefix(1);
      }
    }
    return true;
  }

 private:
  std::string_view rest_;
};

struct NpyFields {
  std::optional<std::string_view> descriptor;  // "<f4"
  std::optional<bool> fortranOrder;
  std::optional<std::vector<int64_t>> shape;
};

std::optional<NpyFields> parseNpyFields(std::string_view dictionary) {
  LiteralReader reader(dictionary);
  NpyFields fields;
  const auto readValue = [&](std::string_view key) {
    if (key == "fortran_order") return (fields.fortranOrder = reader.boolean()).has_value();
    if (key == "shape") return (fields.shape = reader.tuple()).has_value();
    if (key != "descr") return false;
    fields.descriptor = reader.skipList() ? "structured" : reader.string();
    return fields.descriptor.has_value();
  };
  if (!reader.take("{")) return std::nullopt;
  for (bool mayGoOn = true; !reader.take("}"); mayGoOn = reader.take(",")) {
    const std::optional<std::string_view> key = reader.string();
    if (!mayGoOn || !key || !reader.take(":") || !readValue(*key)) return std::nullopt;
  }
  const bool isWhole = fields.descriptor && fields.fortranOrder && fields.shape;
  return isWhole && reader.isAtEnd() ? std::optional(fields) : std::nullopt;
}

void setNpyType(HostTensor& tensor, std::string_view descriptor) {
  static constexpr std::pair<std::string_view, program::DataType> kTypes[] = {
      {"b1", program::BOOL}, {"i1", program::I8},  {"u1", program::U8},
      {"i2", program::I16},  {"i4", program::I32}, {"i8", program::I64},
      {"f2", program::F16},  {"f4", program::F32}, {"f8", program::F64}};
  const std::string_view code = descriptor.substr(descriptor.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [known, type] : kTypes) {
    if (code == known) tensor.type = type;
  }
  if (tensor.type != program::DATA_TYPE_UNSPECIFIED) return;
  // Unsigned integers get the names that safetensors has for them.
  const bool isUnsigned = code == "u2" || code == "u4" || code == "u8";
  tensor.foreignType = isUnsigned ? absl::StrCat("U", 8 * (code[1] - '0'))
                                  : absl::StrCat("NumPy's '", descriptor, "'");
}

struct NpyHeader {
  HostTensor outline;
  bool fortranOrder = false;
  bool bigEndian = false;
  size_t dataOffset = 0;
};

absl::StatusOr<NpyHeader> parseNpyHeader(std::string_view start, uint64_t fileBytes) {
  absl::Status malformed =
      invalidInput("it has no well-formed .npy header; write or copy it again");
  std::string_view rest = start;
  if (!absl::ConsumePrefix(&rest, "\x93NUMPY") || rest.size() < 6) return malformed;
  const int major = static_cast<unsigned char>(rest[0]);
  const int minor = static_cast<unsigned char>(rest[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return invalidInput("it has the unknown .npy version ", major, ".", minor,
                        "; write it with numpy.save");
  }
  const size_t lengthBytes = major == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, rest.data() + 2, lengthBytes);
  rest.remove_prefix(2 + lengthBytes);
  if (length > kMostNpyHeaderBytes) {
    return invalidInput("its header has ", formatBytes(length), ", and the limit is ",
                        formatBytes(kMostNpyHeaderBytes), "; write it with numpy.save");
  }
  const auto fields = length <= rest.size() ? parseNpyFields(rest.substr(0, length)) : std::nullopt;
  if (!fields) return malformed;

  NpyHeader header{.outline = {.shape = *fields->shape},
                   .fortranOrder = *fields->fortranOrder,
                   .bigEndian = fields->descriptor->starts_with('>'),
                   .dataOffset = start.size() - rest.size() + length};
  setNpyType(header.outline, *fields->descriptor);
  const int64_t width = elementWidth(header.outline);
  MW_RETURN_IF_ERROR(checkShapeLimits(std::max<int64_t>(width, 1), header.outline.shape));
  const uint64_t dataBytes = fileBytes - header.dataOffset;
  if (width > 0 && std::cmp_not_equal(*checkedByteSize(width, *fields->shape), dataBytes)) {
    return invalidInput("it is ", elementTypeName(header.outline), " ", formatShape(*fields->shape),
                        " but has ", dataBytes, " bytes; write or copy it again");
  }
  return header;
}

// A copy that is little-endian and in C order.
absl::StatusOr<HostTensor> inOwnOrder(const HostTensor& source, const NpyHeader& header) {
  HostTensor result = source;
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(result));
  const int64_t width = elementWidth(source);
  // The digits of an element's position in the source, the fastest first, with their strides in
  // the result.
  struct Digit {
    int64_t size, stride, value = 0;
  };
  std::vector<Digit> digits;
  for (int64_t stride = width;
       const int64_t size : std::vector(source.shape.rbegin(), source.shape.rend())) {
    if (size > 1) digits.push_back({size, std::exchange(stride, stride * size)});
  }
  if (header.fortranOrder) std::ranges::reverse(digits);

  int64_t to = 0;
  PageTrail().inChunks(source.data, [&](std::span<const std::byte> chunk) {
    for (size_t from = 0; from < chunk.size(); from += width) {
      const std::span<std::byte> element = data.subspan(to, width);
      std::memcpy(element.data(), &chunk[from], width);
      if (header.bigEndian) std::ranges::reverse(element);
      for (auto& [size, stride, value] : digits) {
        to += stride;
        if (++value < size) break;
        to -= std::exchange(value, 0) * stride;
      }
    }
  });
  return result;
}

}  // namespace

absl::StatusOr<HostTensor> parseNpy(std::span<const std::byte> bytes,
                                    const std::shared_ptr<const void>& owner) {
  MW_ASSIGN_OR_RETURN(const NpyHeader header, parseNpyHeader(asText(bytes), bytes.size()));
  HostTensor tensor = header.outline;
  if (elementWidth(tensor) == 0) return tensor;
  tensor.data = bytes.subspan(header.dataOffset);
  tensor.owner = owner;
  if (!header.fortranOrder && !header.bigEndian) return tensor;
  return inOwnOrder(tensor, header);
}

absl::StatusOr<HostTensor> outlineOfNpy(std::span<const std::byte> start, uint64_t fileBytes) {
  MW_ASSIGN_OR_RETURN(NpyHeader header, parseNpyHeader(asText(start), fileBytes));
  return std::move(header.outline);
}

}  // namespace meshwright
