// dist-ckpt: shows and merges checkpoints.
#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/merge.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/printable.h"
#include "runtime/support/status_macros.h"
#include "tools/run/command_line.h"

namespace meshwright {
namespace {

constexpr std::array kFlags = {
    Flag{"--output", "FILE", "Where merge writes.", "-o"},
    Flag{"--optimizer-state", "", "Merge the optimizer's state too."},
};

constexpr Tool kTool = {
    "dist-ckpt",
    "Usage: dist-ckpt show DIR\n"
    "       dist-ckpt merge DIR -o FILE.safetensors\n\n"
    "show verifies a checkpoint, and lists its tensors and their pieces.\n"
    "merge writes the whole parameters and buffers under the model's names.\n"
    "For an older checkpoint than the newest, name its DIR/checkpoint-STEP.json.",
    kFlags};

// "[0:4, 0:2+6:8]"
std::string formatPart(const TensorPart& part) {
  std::vector<std::string> dimensions;
  for (const IndexRanges& ranges : part) {
    dimensions.push_back(absl::StrJoin(ranges, "+", [](std::string* text, const IndexRange& range) {
      absl::StrAppend(text, range.begin, ":", range.end);
    }));
  }
  return absl::StrCat("[", absl::StrJoin(dimensions, ", "), "]");
}

std::string describe(const Manifest::Tensor& tensor, const Manifest::Piece& piece) {
  const auto& [block, range] = piece.portion;
  std::vector<int64_t> offset;
  bool hasGaps = false;
  for (const IndexRanges& ranges : block) {
    offset.push_back(ranges.front().begin);
    hasGaps |= ranges.size() > 1;
  }
  return absl::StrCat(
      "key=", tensor.name, " global_shape=", formatShape(tensor.shape),
      " local_shape=", formatShape(partShape(block)), " global_offset=", formatShape(offset),
      piece.isFlat
          ? absl::StrCat(" flattened_range=", formatShape(std::array{range.begin, range.end}))
          : "",
      hasGaps ? " ranges=" + formatPart(block) : "", " file=", piece.file);
}

absl::Status show(const std::string& checkpoint) {
  MW_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::open(checkpoint));
  MW_RETURN_IF_ERROR(reader.verify());
  const Manifest& manifest = reader.manifest();
  uint64_t bytes = 0;
  constexpr size_t kWidestColumn = 120;
  size_t nameWidth = 0;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    for (const TensorPiece& piece : reader.pieces(tensor)) bytes += piece.values.data.size();
    nameWidth = std::max(nameWidth, std::min(tensor.name.size(), kWidestColumn));
  }
  absl::PrintF("step %d, data position %d, %d tensors, %s\n", manifest.steps, manifest.dataPosition,
               manifest.tensors.size(), formatBytes(bytes));
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    absl::PrintF(
        "%-*s  %-15s  %s %s%s\n", static_cast<int>(nameWidth), printable(tensor.name),
        roleName(tensor.role), dataTypeName(tensor.type), formatShape(tensor.shape),
        tensor.aliases.empty() ? "" : "  also " + printable(absl::StrJoin(tensor.aliases, ", ")));
    for (const Manifest::Piece& piece : tensor.pieces) {
      absl::PrintF("  %s\n", printable(describe(tensor, piece)));
    }
  }
  for (const KeptCheckpoint& older : olderCheckpoints(checkpointFolder(checkpoint))) {
    if (older.manifest.generation >= manifest.generation) continue;
    absl::PrintF("an earlier checkpoint is %s\n", older.path.string());
  }
  return absl::OkStatus();
}

bool isFileOf(const std::filesystem::path& folder, const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  const std::string name = target.filename();
  return (isManifestName(name) || name.starts_with("meshwright-save")) &&
         std::filesystem::equivalent(folder / name, target, error);
}

absl::Status merge(const std::string& checkpoint, const CommandLine& line) {
  const std::string output = line.text("--output");
  if (output.empty()) return invalidInput("merge needs a destination; add -o FILE.safetensors");
  if (isFileOf(checkpointFolder(checkpoint), output)) {
    return invalidInput("'", output, "' is part of the checkpoint; name another file");
  }
  return mergeCheckpoint(checkpoint, output, line.has("--optimizer-state"));
}

absl::Status run(const CommandLine& line) {
  const std::vector<std::string>& words = line.positional();
  if (words.size() == 2 && words[0] == "merge") return merge(words[1], line);
  if (words.size() == 2 && words[0] == "show") {
    if (line.has("--output")) return invalidInput("show writes no file; drop -o, or use merge");
    return show(words[1]);
  }
  return invalidInput("expected `show DIR` or `merge DIR -o FILE.safetensors`, and got ",
                      formatNames(words));
}

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  return meshwright::runTool(meshwright::kTool, argc, argv, meshwright::run);
}
