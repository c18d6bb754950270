// A checkpoint's manifest, or Hugging Face's index of shards.
#include "runtime/checkpoint/manifest.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/weight_files.h"
#include "runtime/program/pieces.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {
namespace {

bool readIndex(std::span<const std::byte> bytes) {
  static const absl::Status shard = writeSafetensors(
      "shard.safetensors", {{"a", {.type = program::U8, .shape = {1}, .data = asBytes("a")}},
                            {"b", {.type = program::F32, .shape = {0}}}});
  const std::string path = "model.safetensors.index.json";
  if (!shard.ok() || !openForWriting(path).value().write(bytes, path).ok()) std::abort();
  return readWeightFiles(path).ok();
}

std::string withItsChecksum(std::string_view text) {
  nlohmann::json document = nlohmann::json::parse(text);
  document.erase("crc32c");
  const uint32_t sum = checksum(document.dump());
  document["crc32c"] = sum;
  return document.dump();
}

// Each element of the tensor comes from one element of one piece.
void checkPiecesCover(const Manifest::Tensor& tensor) {
  constexpr int64_t kMostElements = 1 << 12;
  const Portion whole = allOf(wholePart(tensor.shape));
  // Of a large tensor, a stretch from the middle, as a rank or a merge would read it.
  const Portion wanted =
      whole.slice(whole.elements() > kMostElements ? whole.elements() / 3 : 0, kMostElements);
  std::vector<int> writes(wanted.elements());
  for (const Manifest::Piece& piece : tensor.pieces) {
    forEachSharedRun(piece.portion, wanted, [&](const ElementRun& run) {
      if (run.source < 0 || run.source + run.count > piece.portion.elements()) std::abort();
      for (int64_t i = 0; i < run.count; ++i) ++writes.at(run.destination + i);
    });
  }
  if (std::ranges::count(writes, 1) != std::ssize(writes)) std::abort();
}

}  // namespace

bool readInput(std::span<const std::byte> bytes) {
  const std::string_view text = asText(bytes);
  if (absl::StrContains(text, "weight_map")) return readIndex(bytes);
  absl::StatusOr<Manifest> manifest = parseManifest(text);
  if (absl::StartsWith(manifest.status().message(), "it does not match its checksum")) {
    manifest = parseManifest(withItsChecksum(text));
  }
  if (!manifest.ok()) return false;
  for (const Manifest::Tensor& tensor : manifest->tensors) checkPiecesCover(tensor);
  const std::string written = encodeManifest(*manifest);
  if (encodeManifest(parseManifest(written).value()) != written) std::abort();
  return true;
}

}  // namespace meshwright::fuzz
