#include "runtime/io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "runtime/io/file.h"
#include "runtime/io/inflate.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr uint32_t kLocalSignature = 0x04034b50;
constexpr uint32_t kDirectorySignature = 0x02014b50;
constexpr uint32_t kEnd64Signature = 0x06064b50;
constexpr uint32_t kEnd64LocatorSignature = 0x07064b50;
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kEnd64LocatorBytes = 20;
constexpr uint64_t kMostCommentBytes = 0xffff;
constexpr uint32_t kSeeZip64Field = 0xffffffff;
constexpr uint16_t kZip64FieldTag = 1;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kEncryptedFlag = 1;

// Reads little-endian fields in order. Past the end it gives zeros, and remembers that.
class FieldReader {
 public:
  explicit FieldReader(std::span<const std::byte> bytes, uint64_t offset = 0) : rest_(bytes) {
    take(offset);
  }

  std::span<const std::byte> take(uint64_t count) {
    overran_ |= count > rest_.size();
    if (overran_) return {};
    const auto taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  template <typename T>
  T read() {
    T value = 0;
    const auto bytes = take(sizeof value);
    if (!overran_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  bool overran() const { return overran_; }

 private:
  std::span<const std::byte> rest_;
  bool overran_ = false;
};

absl::Status damagedArchive() {
  return invalidInput("the archive is truncated or damaged; write or copy it again");
}

struct Directory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

absl::StatusOr<Directory> findDirectory(std::span<const std::byte> archive) {
  if (archive.size() < kEndBytes) return damagedArchive();
  const uint64_t tail = archive.size() - std::min(archive.size(), kEndBytes + kMostCommentBytes);
  const size_t found =
      asText(archive.subspan(tail)).rfind(kEndSignature, archive.size() - tail - kEndBytes);
  if (found == std::string_view::npos) return damagedArchive();
  const uint64_t endOffset = tail + found;

  Directory directory;
  FieldReader locator(archive, endOffset - kEnd64LocatorBytes);
  if (locator.read<uint32_t>() == kEnd64LocatorSignature) {
    locator.take(4);  // The disk.
    FieldReader end(archive, locator.read<uint64_t>());
    if (end.read<uint32_t>() != kEnd64Signature) return damagedArchive();
    end.take(28);  // The record's size, versions, disks, and the members on this disk.
    directory.members = end.read<uint64_t>();
    end.take(8);  // The directory's size.
    directory.offset = end.read<uint64_t>();
    if (end.overran()) return damagedArchive();
    return directory;
  }
  FieldReader end(archive, endOffset);
  end.take(10);  // The signature, disks, and the members on this disk.
  directory.members = end.read<uint16_t>();
  end.take(4);  // The directory's size.
  directory.offset = end.read<uint32_t>();
  return directory;
}

std::span<const std::byte> findZip64Field(std::span<const std::byte> extra) {
  for (FieldReader fields(extra); !fields.overran();) {
    const auto tag = fields.read<uint16_t>();
    const auto field = fields.take(fields.read<uint16_t>());
    if (tag == kZip64FieldTag) return field;
  }
  return {};
}

absl::StatusOr<ZipMember> readMember(std::span<const std::byte> archive, FieldReader& directory) {
  if (directory.read<uint32_t>() != kDirectorySignature) return damagedArchive();
  ZipMember member;
  directory.take(4);  // Versions.
  const auto flags = directory.read<uint16_t>();
  const auto method = directory.read<uint16_t>();
  directory.take(4);  // Time and date.
  member.crc = directory.read<uint32_t>();
  uint64_t storedSize = directory.read<uint32_t>();
  member.size = directory.read<uint32_t>();
  const auto nameBytes = directory.read<uint16_t>();
  const auto extraBytes = directory.read<uint16_t>();
  const auto commentBytes = directory.read<uint16_t>();
  directory.take(8);  // The disk and attributes.
  uint64_t offset = directory.read<uint32_t>();
  member.name = asText(directory.take(nameBytes));
  FieldReader wide(findZip64Field(directory.take(extraBytes)));
  directory.take(commentBytes);
  for (uint64_t* field : {&member.size, &storedSize, &offset}) {
    if (*field == kSeeZip64Field) *field = wide.read<uint64_t>();
  }

  FieldReader local(archive, offset);
  if (local.read<uint32_t>() != kLocalSignature) return damagedArchive();
  local.take(22);  // What the directory has said already.
  const uint64_t localNameBytes = local.read<uint16_t>();
  local.take(localNameBytes + local.read<uint16_t>());
  member.contents = local.take(storedSize);
  if (directory.overran() || wide.overran() || local.overran()) return damagedArchive();

  if ((flags & kEncryptedFlag) != 0 || (method != kStored && method != kDeflated)) {
    return invalidInput("'", member.name, "' is encrypted or compressed by method ", method,
                        "; write the archive with numpy.savez or numpy.savez_compressed");
  }
  member.deflated = method == kDeflated;
  const bool possible =
      member.deflated ? canInflateTo(storedSize, member.size) : member.size == storedSize;
  if (!possible) return damagedArchive();
  return member;
}

}  // namespace

absl::StatusOr<std::vector<ZipMember>> listZipMembers(std::span<const std::byte> archive) {
  MW_ASSIGN_OR_RETURN(const Directory directory, findDirectory(archive));
  if (directory.members > kMostTensors) {
    return invalidInput("it has ", directory.members, " members, and the limit is ", kMostTensors,
                        "; stack the arrays, or split the archive");
  }
  FieldReader reader(archive, directory.offset);
  std::vector<ZipMember> members;
  uint64_t totalBytes = 0;
  PageTrail trail;
  for (uint64_t i = 0; i < directory.members; ++i) {
    MW_ASSIGN_OR_RETURN(members.emplace_back(), readMember(archive, reader));
    trail.passed(members.back().contents);
    // Members that overlap could inflate without bound.
    totalBytes += members.back().contents.size();
    if (totalBytes > archive.size()) return damagedArchive();
  }
  return members;
}

absl::Status verifyStoredMember(const ZipMember& member) {
  uLong crc = 0;
  PageTrail().inChunks(member.contents, [&](std::span<const std::byte> chunk) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
  });
  return crc == member.crc ? absl::OkStatus() : damagedArchive();
}

absl::Status inflateZipMember(const ZipMember& member, std::span<std::byte> destination) {
  MW_ASSIGN_OR_RETURN(const Inflated outcome,
                      inflateInto(member.contents, Deflation::kRaw, destination));
  if (destination.size() < member.size)
    return outcome == Inflated::kStart ? absl::OkStatus() : damagedArchive();
  const auto* const output = reinterpret_cast<const Bytef*>(destination.data());
  const bool isWhole =
      outcome == Inflated::kAll && crc32_z(0, output, destination.size()) == member.crc;
  return isWhole ? absl::OkStatus() : damagedArchive();
}

}  // namespace meshwright
