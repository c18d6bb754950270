#include "frontend/paddle/files.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "dialects/limits.h"
#include "frontend/import/bounded_file.h"
#include "runtime/io/file.h"
#include "runtime/io/file_kind.h"
#include "runtime/io/folder_member.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::paddle_import {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = ".pdiparams";
constexpr const char* kInfo = ".pdiparams.info";

bool isFile(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

/// Empty if there is none.
absl::StatusOr<std::string> programFileOf(const std::string& prefix) {
  const std::string json = prefix + ".json";
  const std::string protobuf = prefix + ".pdmodel";
  if (isFile(json) && isFile(protobuf)) {
    return invalidInput("both '", json, "' and '", protobuf, "' are there; name the one that was ",
                        "saved with '", prefix, kWeights, "'");
  }
  return isFile(json) ? json : isFile(protobuf) ? protobuf : "";
}

absl::Status checkIsBeside(const std::string& programFile, const fs::path& companion) {
  return folderMember(programFile, companion.filename().string()).status();
}

template <typename Parse>
auto parseFile(const std::string& path, int64_t mostBytes, Parse parse)
    -> decltype(parse("", nullptr)) {
  MW_ASSIGN_OR_RETURN(const auto file, openBounded(path, mostBytes, kSaveAgain));
  const std::string_view bytes = asText(file->bytes());
  MW_RETURN_IF_ERROR(checkIsDownloaded(path, bytes));
  auto parsed = parse(bytes, file);
  if (parsed.ok()) return parsed;
  return withPrefix(parsed.status(), path + ": ");
}

/// Only a .pdiparams.info tells a buffer from a frozen parameter, and it too calls a batch norm's
/// statistics parameters.
void findBuffers(SavedModel& model) {
  for (auto& [name, tensor] : model.stored) {
    const bool isPlainTensor =
        name.starts_with("eager_tmp_") || name.starts_with("generated_tensor_");
    const bool isUpdated = tensor.last != tensor.first;
    // Without the .info file, a .pdmodel's tensors all count as trained so far.
    const bool mayBeBuffer = tensor.role != StoredTensor::Role::Trained ||
                             (model.isProtobuf && tensor.structuredName.empty());
    if (!isFloatingPoint(model.variables[tensor.first].type) ||
        (mayBeBuffer && (isPlainTensor || isUpdated))) {
      tensor.role = StoredTensor::Role::Buffer;
    }
  }
}

}  // namespace

absl::StatusOr<std::string> findProgramFile(const std::string& path) {
  if (absl::EndsWithIgnoreCase(path, ".json") || absl::EndsWithIgnoreCase(path, ".pdmodel")) {
    return path;
  }
  for (const std::string_view suffix : {kWeights, kInfo}) {
    if (!path.ends_with(suffix)) continue;
    const std::string prefix = path.substr(0, path.size() - suffix.size());
    MW_ASSIGN_OR_RETURN(std::string found, programFileOf(prefix));
    if (!found.empty()) return found;
    return invalidInput("'", path, "' is only a Paddle model's weights; put the '", prefix,
                        ".json' or '", prefix, ".pdmodel' that was saved with it beside it");
  }
  if (isFile(path)) return "";
  MW_ASSIGN_OR_RETURN(std::string found, programFileOf(path));
  if (!found.empty()) return found;
  std::vector<std::string> weights;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (entry.path().extension() == kWeights) weights.push_back(entry.path());
  }
  std::ranges::sort(weights);
  if (weights.size() <= 1) return weights.empty() ? "" : findProgramFile(weights[0]);
  return invalidInput("'", path, "' holds several Paddle models, ", formatNames(weights),
                      "; name one of them");
}

absl::StatusOr<ModelFiles> readModelFiles(const std::string& programFile) {
  const bool isJson = absl::EndsWithIgnoreCase(programFile, ".json");
  const std::string prefix = fs::path(programFile).replace_extension();
  ModelFiles files;
  MW_ASSIGN_OR_RETURN(files.model, parseFile(programFile, limits::kMostPaddleProgramBytes,
                                             [&](std::string_view bytes, const auto&) {
                                               return isJson ? parseJsonModel(bytes)
                                                             : parseProtobufModel(bytes);
                                             }));
  SavedModel& model = files.model;
  if (model.outputs.empty()) {
    return invalidInput(programFile, ": the model has no outputs; ", kSaveAgain);
  }
  // Before the weights, which lack a state that such a layer declares.
  if (std::ranges::any_of(model.ops, [](const SavedOp& op) { return op.type == "rnn"; })) {
    return invalidInput(programFile, ": recurrent layers (LSTM, GRU, SimpleRNN) are not ",
                        "supported; call an LSTMCell, GRUCell or SimpleRNNCell in a Python loop");
  }
  if (model.stored.empty()) return files;
  if (!isFile(prefix + kWeights)) {
    return invalidInput(programFile, ": its weights are in '", prefix, kWeights, "', which is not ",
                        "there; copy that too, or save the model without separate_parameters");
  }
  MW_RETURN_IF_ERROR(checkIsBeside(programFile, prefix + kWeights));
  MW_ASSIGN_OR_RETURN(files.weights, parseFile(prefix + kWeights, INT64_MAX,
                                               [&](std::string_view bytes, const auto& owner) {
                                                 return parseWeights(bytes, owner, model);
                                               }));
  if (!isJson && isFile(prefix + kInfo)) {
    MW_RETURN_IF_ERROR(checkIsBeside(programFile, prefix + kInfo));
    MW_ASSIGN_OR_RETURN(const auto file,
                        openBounded(prefix + kInfo, limits::kMostSettingsBytes, kSaveAgain));
    const std::string_view info = asText(file->bytes());
    MW_RETURN_IF_ERROR(checkIsDownloaded(prefix + kInfo, info));
    MW_RETURN_IF_ERROR(withPrefix(applyParameterInfo(info, model), prefix + kInfo + ": "));
  } else if (!isJson) {
    files.missingInfo = prefix + kInfo;
  }
  findBuffers(model);
  return files;
}

}  // namespace meshwright::paddle_import
