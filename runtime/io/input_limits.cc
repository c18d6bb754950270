#include "runtime/io/input_limits.h"

#include <optional>
#include <utility>

#include "runtime/support/checked_size.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/limits.h"

namespace meshwright {

absl::Status checkShapeLimits(int64_t width, std::span<const int64_t> shape) {
  if (shape.size() > kMostDimensions) {
    return invalidInput("it has more dimensions than the limit of ", kMostDimensions);
  }
  std::optional<int64_t> bytes = width;
  for (int64_t size : shape) bytes = checkedProduct(bytes, size == 0 ? 1 : size);
  if (bytes && std::cmp_less_equal(*bytes, kMostTensorBytes)) return absl::OkStatus();
  return invalidInput("its shape ", formatShape(shape), " is impossible, or past the limit of ",
                      formatBytes(kMostTensorBytes));
}

absl::Status checkJsonLimits(std::string_view text) {
  if (text.size() > kMostUnmappedBytes) {
    return invalidInput("its JSON has ", formatBytes(text.size()), ", and the limit is ",
                        formatBytes(kMostUnmappedBytes));
  }
  // The most that the library takes for a value, and for quoting a control character in an error.
  // It allocates even to free a document, so running out would end the process.
  constexpr uint64_t kBytesPerValue = 128;
  constexpr uint64_t kBytesPerControl = 32;
  uint64_t memory = 2 * text.size();
  int64_t depth = 0;
  bool isInString = false;
  bool isEscaped = false;
  for (const char letter : text) {
    // The library would take it for the end.
    if (letter == '\0') return invalidInput("it is not valid JSON");
    if (isInString) {
      isInString = isEscaped || letter != '"';
      isEscaped = !isEscaped && letter == '\\';
      continue;
    }
    isInString = letter == '"';
    const bool opens = letter == '[' || letter == '{';
    if (opens && ++depth > kMostJsonDepth) {
      return invalidInput("its JSON is nested deeper than the limit of ", kMostJsonDepth);
    }
    if (letter == ']' || letter == '}') --depth;
    if (opens || letter == ',' || letter == ':') memory += kBytesPerValue;
    if (static_cast<unsigned char>(letter) < ' ') memory += kBytesPerControl;
  }
  return checkMemoryFor("its JSON", memory, "raise the limit, or free some");
}

absl::Status checkExpansion(std::string_view subject, uint64_t packedBytes, uint64_t unpackedBytes,
                            std::string_view remedy) {
  if (unpackedBytes <= kMostUnpackedBytes || unpackedBytes / kMostUnpackedRatio < packedBytes) {
    return checkMemoryFor(absl::StrCat("unpacking ", subject), unpackedBytes, remedy);
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      subject, " would unpack from ", formatBytes(packedBytes), " to ", formatBytes(unpackedBytes),
      ", and the limit is ", formatBytes(kMostUnpackedBytes), " or ", kMostUnpackedRatio,
      " times its size; ", remedy));
}

}  // namespace meshwright
