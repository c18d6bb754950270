#include "runtime/checkpoint/manifest.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/io/checksums.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/input_limits.h"
#include "runtime/program/data_type.h"
#include "runtime/program/pieces.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormatName = "meshwright-checkpoint";
constexpr uint64_t kMostCount = uint64_t{1} << 62;
constexpr size_t kChecksumDigits = 8;

// The functions that read JSON let the library's exceptions through to parseManifest().

absl::StatusOr<int64_t> countFrom(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() <= kMostCount)
    return value.get<int64_t>();
  return invalidInput(value.is_primitive() ? value.dump() : "a list or an object",
                      " is not a count");
}

const Json::array_t& listFrom(const Json& value) { return value.get_ref<const Json::array_t&>(); }

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::Status notTiled(std::span<const int64_t> shape) {
  return invalidInput("its pieces do not make up its shape ", formatShape(shape));
}

absl::StatusOr<IndexRange> rangeFrom(const Json& pair) {
  IndexRange range;
  MW_ASSIGN_OR_RETURN(range.begin, countFrom(pair.at(0)));
  MW_ASSIGN_OR_RETURN(range.end, countFrom(pair.at(1)));
  return range;
}

// Version 1 has one number, and later ones a text of hexadecimal numbers.
absl::StatusOr<std::vector<uint32_t>> checksumsFrom(const Json& value) {
  std::vector<uint32_t> checksums;
  if (!value.is_string()) {
    MW_ASSIGN_OR_RETURN(checksums.emplace_back(), countFrom(value));
    return checksums;
  }
  const std::string_view text = value.get_ref<const std::string&>();
  for (size_t start = 0; start < text.size(); start += kChecksumDigits) {
    const std::string_view digits = text.substr(start, kChecksumDigits);
    if (!absl::SimpleHexAtoi(digits, &checksums.emplace_back())) {
      return invalidInput("'", digits, "' is not a checksum");
    }
  }
  return checksums;
}

absl::StatusOr<Manifest::Piece> pieceFrom(const Json& object, std::span<const int64_t> shape) {
  Manifest::Piece piece{.file = object.at("file").get<std::string>()};
  if (!isShardName(piece.file)) {
    return invalidInput("'", piece.file, "' is not a safetensors file in the checkpoint's folder");
  }
  MW_ASSIGN_OR_RETURN(piece.checksums, checksumsFrom(object.at("crc32c")));
  if (listFrom(object.at("ranges")).size() != shape.size()) return notTiled(shape);
  TensorPart block;
  for (const Json& ranges : listFrom(object.at("ranges"))) {
    IndexRanges& indices = block.emplace_back();
    for (const Json& pair : listFrom(ranges)) {
      const int64_t previous = indices.empty() ? 0 : indices.back().end;
      MW_ASSIGN_OR_RETURN(indices.emplace_back(), rangeFrom(pair));
      if (indices.back().begin < previous || indices.back().length() < 0 ||
          indices.back().end > shape[block.size() - 1]) {
        return notTiled(shape);
      }
    }
  }
  piece.portion = allOf(std::move(block));
  piece.isFlat = object.contains("flattened_range");
  if (piece.isFlat) {
    MW_ASSIGN_OR_RETURN(piece.portion.range, rangeFrom(object.at("flattened_range")));
  }
  return piece;
}

absl::Status fillTensor(Manifest::Tensor& tensor, const Json& object, uint64_t blockBytes) {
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
  MW_RETURN_IF_ERROR(checkShapeLimits(byteWidth(*type), tensor.shape));
  tensor.masterOf = object.value("master_of", "");
  tensor.aliases = object.value("aliases", std::vector<std::string>());
  std::vector<Portion> portions;
  for (const Json& piece : listFrom(object.at("pieces"))) {
    MW_ASSIGN_OR_RETURN(tensor.pieces.emplace_back(), pieceFrom(piece, tensor.shape));
    portions.push_back(tensor.pieces.back().portion);
  }
  if (!portionsTile(portions, tensor.shape)) return notTiled(tensor.shape);
  std::set<std::string_view> files;
  for (const Manifest::Piece& piece : tensor.pieces) {
    if (!files.insert(piece.file).second) {
      return invalidInput("it has two pieces in '", piece.file, "'");
    }
    if (piece.checksums.size() !=
        blockCount(piece.portion.elements() * byteWidth(*type), blockBytes)) {
      return invalidInput("its piece in '", piece.file, "' has the wrong number of checksums");
    }
  }
  return absl::OkStatus();
}

absl::Status checkMasters(const Manifest& manifest) {
  std::map<std::string_view, const Manifest::Tensor*> byName;
  for (const Manifest::Tensor& tensor : manifest.tensors) byName[tensor.name] = &tensor;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    if (tensor.masterOf.empty()) continue;
    const auto parameter = byName.find(tensor.masterOf);
    if (parameter == byName.end() || parameter->second->shape != tensor.shape ||
        tensor.type != program::F32) {
      return invalidInput("'", tensor.name, "' cannot be the master of '", tensor.masterOf, "'");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DataOrder> dataOrderFrom(const Json& object) {
  DataOrder order;
  if (const auto seed = object.find("shuffle_seed"); seed != object.end()) {
    if (!seed->is_number_integer()) return invalidInput("its shuffle_seed is not an integer");
    order.shuffleSeed = seed->get<int64_t>();
  }
  MW_ASSIGN_OR_RETURN(order.batchRows, countFrom(object.at("batch_rows")));
  MW_ASSIGN_OR_RETURN(order.extraRows, countFrom(object.at("extra_rows")));
  return order;
}

// A later version may be summed in another way, so only a sum that fits a known one is proof.
bool hasDamagedVersion(Json& document) {
  if (!document.contains("crc32c")) return false;
  const Json expected = document.at("crc32c");
  document.erase("crc32c");
  for (int version = 1; version <= kCheckpointFormatVersion; ++version) {
    document["version"] = version;
    if (expected == checksum(dump(document))) return true;
  }
  return false;
}

absl::StatusOr<Manifest> manifestFrom(Json& document) {
  if (!document.contains("format") || document.at("format") != kFormatName) {
    return invalidInput("it is not the manifest of a Meshwright checkpoint");
  }
  MW_ASSIGN_OR_RETURN(const int64_t version, countFrom(document.at("version")));
  if (version < 1 || version > kCheckpointFormatVersion) {
    if (hasDamagedVersion(document)) {
      return invalidInput("its version ", version,
                          " does not match its checksum, so it was changed after the save");
    }
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version, ", and this runtime reads up to ",
                     kCheckpointFormatVersion, "; upgrade Meshwright"));
  }
  Manifest manifest;
  MW_ASSIGN_OR_RETURN(manifest.generation, countFrom(document.at("generation")));
  MW_ASSIGN_OR_RETURN(manifest.steps, countFrom(document.at("step")));
  MW_ASSIGN_OR_RETURN(manifest.dataPosition, countFrom(document.at("data_position")));
  if (document.contains("first_step")) {
    MW_ASSIGN_OR_RETURN(manifest.firstStep, countFrom(document.at("first_step")));
  }
  if (document.contains("data_order")) {
    MW_ASSIGN_OR_RETURN(manifest.dataOrder, dataOrderFrom(document.at("data_order")));
  }
  manifest.blockBytes = kMostCount;
  if (version > 1) {
    MW_ASSIGN_OR_RETURN(manifest.blockBytes, countFrom(document.at("block_bytes")));
    if (manifest.blockBytes == 0) return invalidInput("its block_bytes is 0");
    for (const auto& [file, value] : document.at("header_crc32c").items()) {
      MW_ASSIGN_OR_RETURN(manifest.headerChecksums[file], countFrom(value));
    }
  }
  std::set<std::string> names;
  size_t aliases = 0;
  for (const Json& object : listFrom(document.at("tensors"))) {
    Manifest::Tensor& tensor = manifest.tensors.emplace_back();
    tensor.name = object.at("name").get<std::string>();
    if (!names.insert(tensor.name).second) return invalidInput("'", tensor.name, "' appears twice");
    MW_RETURN_IF_ERROR(withPrefix(fillTensor(tensor, object, manifest.blockBytes),
                                  absl::StrCat("tensor '", tensor.name, "': ")));
    aliases += tensor.aliases.size();
    if (names.size() + aliases > kMostTensors) {
      return invalidInput("it names more tensors than the limit of ", kMostTensors);
    }
  }
  MW_RETURN_IF_ERROR(checkMasters(manifest));
  if (version > 1 || document.contains("crc32c")) {
    const Json expected = document.at("crc32c");
    document.erase("crc32c");
    if (expected != checksum(dump(document))) {
      return invalidInput("it does not match its checksum, so it was changed after the save");
    }
  }
  return manifest;
}

Json toJson(const IndexRange& range) { return Json::array({range.begin, range.end}); }

Json toJson(const Manifest::Piece& piece) {
  Json dimensions = Json::array();
  for (const IndexRanges& ranges : piece.portion.block) {
    Json& pairs = dimensions.emplace_back(Json::array());
    for (const IndexRange& range : ranges) pairs.push_back(toJson(range));
  }
  std::string checksums;
  for (uint32_t value : piece.checksums) absl::StrAppendFormat(&checksums, "%08x", value);
  Json object = {{"file", piece.file}, {"ranges", dimensions}, {"crc32c", checksums}};
  if (piece.isFlat) object["flattened_range"] = toJson(piece.portion.range);
  return object;
}

Json toJson(const Manifest::Tensor& tensor) {
  Json object = {{"name", tensor.name},
                 {"role", roleName(tensor.role)},
                 {"dtype", dataTypeCode(tensor.type)},
                 {"shape", tensor.shape},
                 {"pieces", Json::array()}};
  for (const Manifest::Piece& piece : tensor.pieces) object["pieces"].push_back(toJson(piece));
  if (!tensor.masterOf.empty()) object["master_of"] = tensor.masterOf;
  if (!tensor.aliases.empty()) object["aliases"] = tensor.aliases;
  return object;
}

}  // namespace

std::string roleName(program::Tensor::Role role) {
  return absl::AsciiStrToLower(program::Tensor::Role_Name(role));
}

// A line per tensor, to be read with grep.
std::string encodeManifest(const Manifest& manifest) {
  Json document = {{"format", kFormatName},
                   {"version", kCheckpointFormatVersion},
                   {"generation", manifest.generation},
                   {"step", manifest.steps},
                   {"data_position", manifest.dataPosition},
                   {"block_bytes", manifest.blockBytes},
                   {"header_crc32c", manifest.headerChecksums},
                   {"tensors", Json::array()}};
  std::string text = "{";
  for (const char* key : {"format", "version", "generation", "step", "data_position", "block_bytes",
                          "header_crc32c"}) {
    absl::StrAppend(&text, "\"", key, "\":", dump(document[key]), ",");
  }
  if (manifest.firstStep > 0) {
    document["first_step"] = manifest.firstStep;
    absl::StrAppend(&text, R"("first_step":)", manifest.firstStep, ",");
  }
  if (const std::optional<DataOrder>& order = manifest.dataOrder) {
    Json& object = document["data_order"];
    object = {{"batch_rows", order->batchRows}, {"extra_rows", order->extraRows}};
    if (order->shuffleSeed) object["shuffle_seed"] = *order->shuffleSeed;
    absl::StrAppend(&text, R"("data_order":)", dump(object), ",");
  }
  text += R"("tensors":[)";
  for (const char* separator = "\n"; const Manifest::Tensor& tensor : manifest.tensors) {
    absl::StrAppend(&text, std::exchange(separator, ",\n"),
                    dump(document["tensors"].emplace_back(toJson(tensor))));
  }
  absl::StrAppend(&text, "\n],\"crc32c\":", checksum(dump(document)), "}\n");
  return text;
}

absl::StatusOr<Manifest> parseManifest(std::string_view text) {
  MW_RETURN_IF_ERROR(checkJsonLimits(text));
  Json document = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) return invalidInput("it is not valid JSON");
  try {
    return manifestFrom(document);
  } catch (const Json::exception& error) {
    return invalidInput("a field is missing or of the wrong type: ", error.what());
  }
}

}  // namespace meshwright
