#include "runtime/checkpoint/manifest.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "runtime/io/file.h"
#include "runtime/program/data_type.h"
#include "runtime/program/pieces.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/validate.h"

namespace meshwright {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormatName = "meshwright-checkpoint";

// The functions that read JSON let the library's exceptions through to parseManifest().

absl::StatusOr<int64_t> countFrom(const Json& value) {
  constexpr uint64_t kMost = uint64_t{1} << 62;
  if (value.is_number_unsigned() && value.get<uint64_t>() <= kMost) return value.get<int64_t>();
  return invalidInput(value.is_primitive() ? value.dump() : "a list or an object",
                      " is not a count");
}

const Json::array_t& listFrom(const Json& value) { return value.get_ref<const Json::array_t&>(); }

absl::StatusOr<Manifest::Piece> pieceFrom(const Json& object) {
  Manifest::Piece piece{.file = object.at("file").get<std::string>()};
  if (!piece.file.ends_with(".safetensors") ||
      piece.file.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return invalidInput("'", piece.file, "' is not a safetensors file in the checkpoint's folder");
  }
  MW_ASSIGN_OR_RETURN(piece.checksum, countFrom(object.at("crc32c")));
  for (const Json& ranges : listFrom(object.at("ranges"))) {
    IndexRanges& indices = piece.part.emplace_back();
    for (const Json& pair : listFrom(ranges)) {
      IndexRange& range = indices.emplace_back();
      MW_ASSIGN_OR_RETURN(range.begin, countFrom(pair.at(0)));
      MW_ASSIGN_OR_RETURN(range.end, countFrom(pair.at(1)));
    }
  }
  return piece;
}

absl::Status fillTensor(Manifest::Tensor& tensor, const Json& object) {
  const auto role = object.at("role").get<std::string>();
  if (!program::Tensor::Role_Parse(absl::AsciiStrToUpper(role), &tensor.role) ||
      !isState(tensor.role)) {
    return invalidInput("its role '", role, "' is unknown");
  }
  const auto code = object.at("dtype").get<std::string>();
  const auto type = dataTypeFromCode(code);
  if (!type) return invalidInput("its dtype '", code, "' is unknown");
  tensor.type = *type;
  for (const Json& size : listFrom(object.at("shape"))) {
    MW_ASSIGN_OR_RETURN(tensor.shape.emplace_back(), countFrom(size));
  }
  if (tensor.shape.size() > kMostDimensions || !checkedByteSize(byteWidth(*type), tensor.shape)) {
    return invalidInput("its shape ", formatShape(tensor.shape), " is impossible");
  }
  std::vector<TensorPart> parts;
  for (const Json& piece : listFrom(object.at("pieces"))) {
    MW_ASSIGN_OR_RETURN(tensor.pieces.emplace_back(), pieceFrom(piece));
    parts.push_back(tensor.pieces.back().part);
  }
  if (partsTile(parts, tensor.shape)) return absl::OkStatus();
  return invalidInput("its pieces do not make up its shape ", formatShape(tensor.shape));
}

absl::StatusOr<Manifest> manifestFrom(const Json& document) {
  if (!document.contains("format") || document.at("format") != kFormatName) {
    return invalidInput("it is not the manifest of a Meshwright checkpoint");
  }
  MW_ASSIGN_OR_RETURN(const int64_t version, countFrom(document.at("version")));
  if (version < 1 || version > kCheckpointFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version, ", and this runtime reads up to ",
                     kCheckpointFormatVersion, "; upgrade Meshwright"));
  }
  Manifest manifest;
  MW_ASSIGN_OR_RETURN(manifest.generation, countFrom(document.at("generation")));
  MW_ASSIGN_OR_RETURN(manifest.steps, countFrom(document.at("step")));
  MW_ASSIGN_OR_RETURN(manifest.dataPosition, countFrom(document.at("data_position")));
  std::set<std::string> names;
  for (const Json& object : listFrom(document.at("tensors"))) {
    Manifest::Tensor& tensor = manifest.tensors.emplace_back();
    tensor.name = object.at("name").get<std::string>();
    if (!names.insert(tensor.name).second) return invalidInput("'", tensor.name, "' appears twice");
    MW_RETURN_IF_ERROR(
        withPrefix(fillTensor(tensor, object), absl::StrCat("tensor '", tensor.name, "': ")));
  }
  return manifest;
}

Json toJson(const Manifest::Tensor& tensor) {
  Json pieces = Json::array();
  for (const Manifest::Piece& piece : tensor.pieces) {
    Json dimensions = Json::array();
    for (const IndexRanges& ranges : piece.part) {
      Json& pairs = dimensions.emplace_back(Json::array());
      for (const IndexRange& range : ranges) pairs.push_back(Json::array({range.begin, range.end}));
    }
    pieces.push_back({{"file", piece.file}, {"ranges", dimensions}, {"crc32c", piece.checksum}});
  }
  return {{"name", tensor.name},
          {"role", roleName(tensor.role)},
          {"dtype", dataTypeCode(tensor.type)},
          {"shape", tensor.shape},
          {"pieces", pieces}};
}

}  // namespace

std::string roleName(program::Tensor::Role role) {
  return absl::AsciiStrToLower(program::Tensor::Role_Name(role));
}

// A line per tensor, to be read with grep.
std::string encodeManifest(const Manifest& manifest) {
  std::string text =
      absl::StrCat(R"({"format":")", kFormatName, R"(","version":)", kCheckpointFormatVersion,
                   R"(,"generation":)", manifest.generation, R"(,"step":)", manifest.steps,
                   R"(,"data_position":)", manifest.dataPosition, R"(,"tensors":[)");
  for (const char* separator = "\n"; const Manifest::Tensor& tensor : manifest.tensors) {
    absl::StrAppend(&text, std::exchange(separator, ",\n"),
                    toJson(tensor).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return text + "\n]}\n";
}

absl::StatusOr<Manifest> parseManifest(std::string_view text) {
  const Json document = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) return invalidInput("it is not valid JSON");
  try {
    return manifestFrom(document);
  } catch (const Json::exception& error) {
    return invalidInput("a field is missing or of the wrong type: ", error.what());
  }
}

absl::StatusOr<Manifest> readManifest(const std::string& folder) {
  const std::string path = std::filesystem::path(folder) / kManifestName;
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    return absl::NotFoundError(absl::StrCat("there is no checkpoint in '", folder, "': it has no ",
                                            kManifestName,
                                            "; name a folder that `dist-run --save` wrote"));
  }
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  auto manifest = parseManifest(asText(file->bytes()));
  if (manifest.ok()) return manifest;
  return withPrefix(manifest.status(), absl::StrCat("cannot use '", path, "': "));
}

}  // namespace meshwright
