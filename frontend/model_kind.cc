#include "frontend/model_kind.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "frontend/paddle/files.h"
#include "runtime/io/file.h"
#include "runtime/io/file_kind.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormats =
    "give an .onnx or an .mlir file, or the prefix that was given to paddle.jit.save";
constexpr std::string_view kExport =
    "load it in PyTorch, and write a model with torch.onnx.export(..., optimize=False) or use "
    "meshwright.from_torch; see docs/import.md";

absl::Status describeFolder(const fs::path& folder) {
  std::vector<std::string> models;
  std::error_code error;
  for (const fs::path& place : {folder, folder / "onnx"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(place, error)) {
      if (entry.path().extension() == ".onnx") models.push_back(entry.path());
    }
  }
  std::ranges::sort(models);
  const std::string hint = models.empty() ? "" : ". Or name " + formatNames(models);
  if (fs::exists(folder / "config.json", error)) {
    return invalidInput("'", folder.string(), "' is a Hugging Face model's folder, whose weights ",
                        "lack the model's code; with transformers, ", kExport, hint);
  }
  return invalidInput("'", folder.string(), "' is a folder; ", kFormats, hint);
}

absl::Status checkContents(const std::string& path, const std::string& extension) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  const std::string_view contents = asText(file->bytes());
  if (!contents.empty()) MW_RETURN_IF_ERROR(checkIsDownloaded(path, contents));
  const std::string subject = absl::StrCat("'", path, "' is ");
  switch (kindOfFile(contents)) {
    case FileKind::kTorchArchive:
      return invalidInput(subject, "a PyTorch .pt archive, which only PyTorch can read; ", kExport);
    case FileKind::kPickle:
      if (extension == ".pdparams") {
        return invalidInput(subject, "a pickle from paddle.save, with weights only; load it in ",
                            "Paddle, and write the model with paddle.jit.save");
      }
      return invalidInput(subject, "a Python pickle, such as an older PyTorch .pt file, which is ",
                          "never opened since it can run code; ", kExport);
    case FileKind::kSafetensors:
      return invalidInput(subject, "a safetensors file, with tensors but no model; ", kFormats,
                          ", and give this to dist-run's --load or --data");
    case FileKind::kNpy:
    case FileKind::kZip:
      return invalidInput(subject, "a NumPy file or another archive, such as a PyTorch .pt file, ",
                          "and not a model; ", kFormats);
    case FileKind::kOther:
      break;
  }
  if (fs::path(path).filename() != "config.json") return absl::OkStatus();
  return invalidInput(subject, "a Hugging Face model's configuration; with transformers, ",
                      kExport);
}

}  // namespace

absl::StatusOr<ModelSource> identifyModel(const std::string& path) {
  using enum ModelSource::Format;
  const std::string extension = absl::AsciiStrToLower(fs::path(path).extension().string());
  std::error_code error;
  // A pipe can be read only once, and Paddle's .info file is a pickle.
  if (fs::is_regular_file(path, error) && extension != ".info") {
    MW_RETURN_IF_ERROR(checkContents(path, extension));
  }
  if (extension == ".mlir") return ModelSource{Mlir, path};
  if (extension == ".onnx") return ModelSource{Onnx, path};
  MW_ASSIGN_OR_RETURN(const std::string programFile, paddle_import::findProgramFile(path));
  if (!programFile.empty()) return ModelSource{Paddle, programFile};
  if (fs::is_directory(path, error)) return describeFolder(path);
  if (!fs::exists(path, error)) return invalidInput("there is no model '", path, "'; ", kFormats);
  return invalidInput("cannot tell what kind of model '", path, "' is; ", kFormats);
}

absl::Status checkSparesModel(const std::string& destination, const std::string& model) {
  fs::path file = paddle_import::findProgramFile(model).value_or("");
  for (const std::string& extension : {file.extension().string(), std::string(".pdiparams")}) {
    if (std::error_code error;
        fs::equivalent(file.replace_extension(extension), destination, error)) {
      return invalidInput("writing '", destination, "' would destroy a file of the model; choose ",
                          "another name");
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright
