// dist-ckpt: shows and merges checkpoints.
#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/command_line.h"

namespace meshwright {
namespace {

constexpr std::array kFlags = {
    Flag{"--output", "FILE", "Where merge writes.", "-o"},
    Flag{"--optimizer-state", "", "Merge the optimizer's state too."},
};

constexpr Tool kTool = {"dist-ckpt",
                        "Usage: dist-ckpt show DIR\n"
                        "       dist-ckpt merge DIR -o FILE.safetensors\n\n"
                        "show verifies a checkpoint, and lists its tensors and their pieces.\n"
                        "merge writes the whole parameters and buffers under the model's names.",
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

absl::Status show(const std::string& folder) {
  MW_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::open(folder));
  const Manifest& manifest = reader.manifest();
  uint64_t bytes = 0;
  size_t nameWidth = 0;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    MW_ASSIGN_OR_RETURN(const std::vector<TensorPiece> pieces, reader.pieces(tensor));
    for (const TensorPiece& piece : pieces) bytes += piece.values.data.size();
    nameWidth = std::max(nameWidth, tensor.name.size());
  }
  absl::PrintF("step %d, data position %d, %d tensors, %s\n", manifest.steps, manifest.dataPosition,
               manifest.tensors.size(), formatBytes(bytes));
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    absl::PrintF("%-*s  %-15s  %s %s\n", static_cast<int>(nameWidth), tensor.name,
                 roleName(tensor.role), dataTypeName(tensor.type), formatShape(tensor.shape));
    if (tensor.pieces.size() == 1) continue;
    for (const Manifest::Piece& piece : tensor.pieces) {
      absl::PrintF("  %s in %s\n", formatPart(piece.part), piece.file);
    }
  }
  return absl::OkStatus();
}

absl::Status merge(const std::string& folder, const CommandLine& line) {
  const std::string output = line.text("--output");
  if (output.empty()) return invalidInput("merge needs a destination; add -o FILE.safetensors");
  MW_ASSIGN_OR_RETURN(const Manifest manifest, readManifest(folder));
  const auto isOutput = [&](std::string_view file) {
    std::error_code error;
    return std::filesystem::equivalent(output, std::filesystem::path(folder) / file, error);
  };
  bool overwrites = isOutput(kManifestName);
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    overwrites = overwrites || std::ranges::any_of(tensor.pieces, isOutput, &Manifest::Piece::file);
  }
  if (overwrites)
    return invalidInput("'", output, "' is part of the checkpoint; name another file");
  return mergeCheckpoint(folder, output, line.has("--optimizer-state"));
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
