#include "runtime/program/attachments.h"

#include <zlib.h>

#include <cstring>

#include "runtime/io/checksums.h"
#include "runtime/io/file.h"
#include "runtime/io/inflate.h"
#include "runtime/io/input_limits.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// An attachment is its text's length in 8 bytes, and then a zlib stream.
constexpr size_t kAttachmentHeaderBytes = sizeof(uint64_t);
// Twice as quick as the default, for a fifth more bytes.
constexpr int kCompressionLevel = 3;

}  // namespace

absl::Status attach(TensorSet& weights, std::string_view name, std::string_view text) {
  if (weights.contains(std::string(name))) {
    return invalidInput("the name '", name, "' is reserved; rename that weight");
  }
  const uint64_t length = text.size();
  uLongf size = compressBound(length);
  const auto bytes = std::make_shared<std::string>(kAttachmentHeaderBytes + size, '\0');
  std::memcpy(bytes->data(), &length, kAttachmentHeaderBytes);
  if (compress2(reinterpret_cast<Bytef*>(bytes->data() + kAttachmentHeaderBytes), &size,
                reinterpret_cast<const Bytef*>(text.data()), length, kCompressionLevel) != Z_OK) {
    return absl::ResourceExhaustedError("out of memory; raise the limit, or free some");
  }
  bytes->resize(kAttachmentHeaderBytes + size);
  weights[std::string(name)] = {
      .type = program::U8, .shape = {std::ssize(*bytes)}, .data = asBytes(*bytes), .owner = bytes};
  return absl::OkStatus();
}

bool hasAttachment(const ProgramFile& file, std::string_view name) {
  return file.weights.contains(std::string(name));
}

absl::StatusOr<std::string> readAttachment(const ProgramFile& file, std::string_view name) {
  if (!hasAttachment(file, name)) {
    return invalidInput("the program has no '", name, "'; compile it again");
  }
  const std::span<const std::byte> bytes = file.weights.at(std::string(name)).data;
  if (file.checksums) MW_RETURN_IF_ERROR(file.checksums->verify(bytes));
  absl::Status damage = absl::DataLossError(
      absl::StrCat("the program's '", name, "' is corrupt; compile or copy it again"));
  if (bytes.size() < kAttachmentHeaderBytes) return damage;
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kAttachmentHeaderBytes);
  const std::span<const std::byte> stream = bytes.subspan(kAttachmentHeaderBytes);
  if (!canInflateTo(stream.size(), length)) return damage;
  MW_RETURN_IF_ERROR(checkExpansion(absl::StrCat("the program's '", name, "'"), stream.size(),
                                    length, "debug a model with smaller constants"));

  // Unlike a string's, these bytes take no memory until the stream has proved that it has them.
  HostTensor text;
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> room, allocateTensorData(text, length));
  MW_ASSIGN_OR_RETURN(const Inflated outcome, inflateInto(stream, Deflation::kZlib, room));
  if (outcome != Inflated::kAll) return damage;
  return std::string(asText(room));
}

}  // namespace meshwright
