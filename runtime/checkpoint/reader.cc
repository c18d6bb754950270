#include "runtime/checkpoint/reader.h"

#include <algorithm>
#include <filesystem>

#include "absl/crc/crc32c.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/data_type.h"
#include "runtime/program/random.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

template <typename... Parts>
absl::Status damaged(const std::string& folder, const Parts&... parts) {
  return absl::DataLossError(absl::StrCat("the checkpoint '", folder, "' is damaged: ", parts...,
                                          "; copy it again, or use another"));
}

bool isRandomStep(const program::Tensor& tensor) {
  return tensor.role() == program::Tensor::OPTIMIZER_STATE && tensor.name() == kRandomStepName;
}

using SavedTensors = std::map<std::string_view, const Manifest::Tensor*>;

// The saved tensor for each index in Program.tensors that has one.
absl::StatusOr<std::map<int, const Manifest::Tensor*>> matchTensors(const program::Program& program,
                                                                    const Manifest& manifest) {
  constexpr std::string_view kOtherModel = "; use a checkpoint of the model that was compiled";
  constexpr std::string_view kWeightsAlone =
      "; to take its weights alone, load the file that `dist-ckpt merge` makes of it";
  SavedTensors unused;
  for (const Manifest::Tensor& tensor : manifest.tensors) unused[tensor.name] = &tensor;

  std::map<int, const Manifest::Tensor*> matches;
  std::vector<std::string> missingWeights;
  std::vector<std::string> missingOptimizerState;
  for (int index = 0; index < program.tensors_size(); ++index) {
    const program::Tensor& tensor = program.tensors(index);
    if (!isState(tensor.role())) continue;
    const auto entry = unused.extract(tensor.name());
    if (entry.empty()) {
      if (isRandomStep(tensor)) continue;
      (isWeight(tensor.role()) ? missingWeights : missingOptimizerState).push_back(tensor.name());
      continue;
    }
    const Manifest::Tensor& saved = *entry.mapped();
    if (!std::ranges::equal(saved.shape, tensor.shape()) ||
        !convertsExactly(saved.type, tensor.type())) {
      return invalidInput("its '", saved.name, "' is ", dataTypeName(saved.type), " ",
                          formatShape(saved.shape), ", and the program's is ",
                          dataTypeName(tensor.type()), " ", formatShape(tensor.shape()),
                          kOtherModel);
    }
    matches[index] = &saved;
  }
  if (!missingWeights.empty()) {
    return invalidInput("it lacks ", formatNames(missingWeights), kOtherModel);
  }
  if (!missingOptimizerState.empty()) {
    return invalidInput("it lacks the optimizer's ", formatNames(missingOptimizerState),
                        kWeightsAlone);
  }
  std::vector<std::string> extra;
  for (const auto& [name, tensor] : unused) {
    if (tensor->role == program::Tensor::PARAMETER) extra.emplace_back(name);
  }
  if (extra.empty()) return matches;
  return invalidInput("the program has no ", formatNames(extra), kWeightsAlone);
}

}  // namespace

absl::StatusOr<CheckpointReader> CheckpointReader::open(const std::string& folder) {
  CheckpointReader reader;
  reader.folder_ = folder;
  MW_ASSIGN_OR_RETURN(reader.manifest_, readManifest(folder));
  for (const Manifest::Tensor& tensor : reader.manifest_.tensors) {
    for (const Manifest::Piece& piece : tensor.pieces) {
      if (!reader.files_.contains(piece.file)) {
        auto file = readSafetensors(std::filesystem::path(folder) / piece.file);
        if (!file.ok()) {
          return damaged(folder, "for '", tensor.name, "', ", file.status().message());
        }
        reader.files_[piece.file] = *std::move(file);
      }
      const TensorSet& file = reader.files_[piece.file];
      const auto values = file.find(tensor.name);
      if (values == file.end() || values->second.type != tensor.type ||
          values->second.shape != partShape(piece.part)) {
        return damaged(folder, "'", piece.file, "' has no ", dataTypeName(tensor.type), " ",
                       formatShape(partShape(piece.part)), " piece of '", tensor.name, "'");
      }
    }
  }
  return reader;
}

absl::StatusOr<std::vector<TensorPiece>> CheckpointReader::pieces(
    const Manifest::Tensor& tensor) const {
  std::vector<TensorPiece> pieces;
  for (const Manifest::Piece& piece : tensor.pieces) {
    const HostTensor& values = files_.at(piece.file).at(tensor.name);
    if (absl::ComputeCrc32c(asText(values.data)) != absl::crc32c_t(piece.checksum)) {
      return damaged(folder_, "'", tensor.name, "' in '", piece.file,
                     "' does not match its checksum");
    }
    pieces.push_back({piece.part, values});
  }
  return pieces;
}

absl::Status loadCheckpoint(const std::string& folder, Session& session) {
  MW_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::open(folder));
  const auto matches = matchTensors(session.program(), reader.manifest());
  MW_RETURN_IF_ERROR(withPrefix(
      matches.status(), absl::StrCat("the checkpoint '", folder, "' does not fit the program: ")));
  StatePieces state;
  for (const auto& [index, tensor] : *matches) {
    MW_ASSIGN_OR_RETURN(state[index], reader.pieces(*tensor));
  }
  // A run that drew no numbers is carried on as if it had.
  const int64_t steps = reader.manifest().steps;
  const HostTensor counter{.type = program::I64, .data = std::as_bytes(std::span(&steps, 1))};
  for (int index = 0; index < session.program().tensors_size(); ++index) {
    if (!isRandomStep(session.program().tensors(index))) continue;
    state.try_emplace(index, std::vector<TensorPiece>{{TensorPart(), counter}});
  }
  MW_RETURN_IF_ERROR(session.setState(state));
  session.setProgress({reader.manifest().steps, reader.manifest().dataPosition});
  return absl::OkStatus();
}

absl::Status mergeCheckpoint(const std::string& folder, const std::string& path,
                             bool withOptimizerState) {
  MW_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::open(folder));
  SavedTensors chosen;
  TensorSet outline;
  for (const Manifest::Tensor& tensor : reader.manifest().tensors) {
    if (!withOptimizerState && !isWeight(tensor.role)) continue;
    chosen[tensor.name] = &tensor;
    outline[tensor.name] = {.type = tensor.type, .shape = tensor.shape};
  }
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader header, encodeSafetensorsHeader(outline));
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(header.bytes));
  for (const std::string& name : header.order) {
    MW_ASSIGN_OR_RETURN(const std::vector<TensorPiece> pieces, reader.pieces(*chosen[name]));
    HostTensor whole = outline[name];
    MW_ASSIGN_OR_RETURN(const std::span<std::byte> bytes, allocateTensorData(whole));
    for (const TensorPiece& piece : pieces) {
      copyShared(piece, wholePart(whole.shape), whole.type, bytes);
    }
    MW_RETURN_IF_ERROR(file.write(bytes));
  }
  return file.commit();
}

}  // namespace meshwright
