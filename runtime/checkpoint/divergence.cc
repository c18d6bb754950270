#include "runtime/checkpoint/divergence.h"

#include <algorithm>
#include <cstring>

#include "runtime/checkpoint/reader.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

template <typename Bits>
NonFiniteValues compareWithInfinity(std::span<const std::byte> bytes, Bits infinity) {
  const auto magnitudeAt = [&](size_t offset) -> Bits {
    constexpr Bits kAllButSign = static_cast<Bits>(~Bits{0}) >> 1;
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + offset, sizeof bits);
    return bits & kAllButSign;
  };
  Bits largest = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    largest = std::max(largest, magnitudeAt(offset));
  }
  NonFiniteValues found{.hasNan = largest > infinity};
  if (largest < infinity) return found;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    found.infinities += magnitudeAt(offset) == infinity ? 1 : 0;
  }
  return found;
}

program::DataType preciseTypeOf(const Manifest& manifest, const std::string& parameter) {
  const auto& tensors = manifest.tensors;
  if (std::ranges::count(tensors, parameter, &Manifest::Tensor::masterOf) > 0) return program::F32;
  return std::ranges::find(tensors, parameter, &Manifest::Tensor::name)->type;
}

}  // namespace

NonFiniteValues findNonFiniteValues(program::DataType type, std::span<const std::byte> bytes) {
  switch (type) {
    case program::F16:
      return compareWithInfinity<uint16_t>(bytes, 0x7c00);
    case program::BF16:
      return compareWithInfinity<uint16_t>(bytes, 0x7f80);
    case program::F32:
      return compareWithInfinity<uint32_t>(bytes, 0x7f800000);
    case program::F64:
      return compareWithInfinity<uint64_t>(bytes, 0x7ff0000000000000);
    default:
      return {};
  }
}

absl::Status hasDiverged(std::string_view parameter, std::string_view what) {
  return invalidInput(
      "training has diverged: '", parameter, "' holds ", what, ", so it is not saved, and ",
      "earlier checkpoints are kept; mend the cause, such as the data or too high an lr");
}

absl::Status checkNoNewInfinities(const Manifest& manifest,
                                  const std::map<std::string, int64_t>& infinities,
                                  const std::string& folder, const RunInFolder& run) {
  if (infinities.empty()) return absl::OkStatus();
  const std::vector<KeptCheckpoint> all = allCheckpoints(folder);
  const auto latest = std::ranges::find_if(all, [&](const KeptCheckpoint& each) {
    return !run.spared.contains(each.manifest.generation);
  });
  if (latest == all.end()) return absl::OkStatus();
  const absl::StatusOr<CheckpointReader> reader = CheckpointReader::open(latest->path);
  if (!reader.ok()) return absl::OkStatus();
  for (const auto& [name, count] : infinities) {
    const Manifest::Tensor* saved = reader->find(name);
    if (saved == nullptr) continue;
    const Manifest::Tensor& earlier = reader->mostPrecise(*saved);
    // Rounding to float16 makes an infinity of a mask's -1e9.
    if (preciseTypeOf(manifest, name) == program::F16 && earlier.type != program::F16) continue;
    int64_t before = 0;
    for (const TensorPiece& piece : reader->pieces(earlier)) {
      PageTrail().inChunks(piece.values.data, [&](std::span<const std::byte> chunk) {
        before += findNonFiniteValues(earlier.type, chunk).infinities;
      });
    }
    if (count <= before) continue;
    const absl::Status status = hasDiverged(
        name, absl::StrCat("infinities that it did not at step ", latest->manifest.steps));
    return invalidInput(status.message(), ", or save to another folder if they are meant");
  }
  return absl::OkStatus();
}

}  // namespace meshwright
