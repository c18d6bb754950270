#include "runtime/io/npz.h"

#include "absl/strings/strip.h"
#include "runtime/io/input_limits.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/io/npy.h"
#include "runtime/io/zip.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kArraySuffix = ".npy";
// Of a larger archive, a rank reads only its own part of an array that can be used in place.
constexpr uint64_t kMostVerifiedBytes = 16 << 20;

absl::StatusOr<HostTensor> inflatedBytes(const ZipMember& member, size_t bytes) {
  HostTensor result;
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> room, allocateTensorData(result, bytes));
  MW_RETURN_IF_ERROR(inflateZipMember(member, room));
  return result;
}

absl::StatusOr<HostTensor> readStoredArray(const ZipMember& member, uint64_t archiveBytes,
                                           const std::shared_ptr<const void>& owner) {
  MW_ASSIGN_OR_RETURN(HostTensor array, parseNpy(member.contents, owner));
  const bool wasCopied = !array.data.empty() && array.owner != owner;
  if (wasCopied || archiveBytes <= kMostVerifiedBytes)
    MW_RETURN_IF_ERROR(verifyStoredMember(member));
  return array;
}

absl::StatusOr<HostTensor> readDeflatedArray(const ZipMember& member) {
  // A large member's header is read first. It may belie the size, or show that no input could
  // take the array.
  constexpr uint64_t kStartBytes = kMostNpyHeaderBytes + 64;
  if (member.size > 16 * kStartBytes) {
    MW_ASSIGN_OR_RETURN(const HostTensor start, inflatedBytes(member, kStartBytes));
    absl::StatusOr<HostTensor> outline = outlineOfNpy(start.data, member.size);
    if (!outline.ok() || elementWidth(*outline) == 0) return outline;
  }
  MW_ASSIGN_OR_RETURN(const HostTensor file, inflatedBytes(member, member.size));
  return parseNpy(file.data, file.owner);
}

}  // namespace

absl::StatusOr<TensorSet> parseNpz(std::span<const std::byte> bytes,
                                   const std::shared_ptr<const void>& owner) {
  MW_ASSIGN_OR_RETURN(const std::vector<ZipMember> members, listZipMembers(bytes));
  uint64_t unpackedBytes = 0;
  for (const ZipMember& member : members) {
    if (member.name.ends_with("/data.pkl")) {
      return invalidInput("it is a pickle from torch.save; write the tensors with ",
                          "safetensors.torch.save_file");
    }
    if (member.deflated && member.name.ends_with(kArraySuffix)) unpackedBytes += member.size;
  }
  MW_RETURN_IF_ERROR(checkExpansion("the archive", bytes.size(), unpackedBytes,
                                    "write it with numpy.savez, whose arrays are read in place"));
  TensorSet tensors;
  PageTrail trail;
  for (const ZipMember& member : members) {
    std::string_view name = member.name;
    if (!absl::ConsumeSuffix(&name, kArraySuffix)) continue;
    auto tensor =
        member.deflated ? readDeflatedArray(member) : readStoredArray(member, bytes.size(), owner);
    trail.passed(member.contents);
    if (!tensor.ok()) return withPrefix(tensor.status(), absl::StrCat("array '", name, "': "));
    if (!tensors.emplace(name, *std::move(tensor)).second) {
      return invalidInput("'", name, "' appears twice");
    }
  }
  return tensors;
}

}  // namespace meshwright
