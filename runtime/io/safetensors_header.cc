#include "runtime/io/safetensors_header.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/io/input_limits.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// The width of an element in bits, for the format's types that Meshwright lacks too.
std::optional<int64_t> bitWidth(std::string_view code) {
  if (const auto type = dataTypeFromCode(code)) return 8 * byteWidth(*type);
  if (code == "U64" || code == "C64") return 64;
  if (code == "U32") return 32;
  if (code == "U16") return 16;
  if (code.starts_with("F8_")) return 8;
  if (code.starts_with("F6_")) return 6;
  if (code == "F4") return 4;
  return std::nullopt;
}

// Takes the parser's events as they come. A document would hide repeated names, and would hold all
// that a hostile header has before the first of it could be refused.
class HeaderEvents final : public nlohmann::json::json_sax_t {
 public:
  absl::StatusOr<SafetensorsOutline> result() && {
    MW_RETURN_IF_ERROR(status_);
    return std::move(outline_);
  }

  bool null() override { return expect(Token::kNull); }
  bool boolean(bool) override { return expect(Token::kOther); }
  bool number_integer(int64_t) override { return expect(Token::kOther); }
  bool number_float(double, const std::string&) override { return expect(Token::kOther); }
  bool binary(binary_t&) override { return expect(Token::kOther); }

  bool number_unsigned(uint64_t value) override {
    if (!expect(value <= INT64_MAX ? Token::kSize : Token::kOther)) return false;
    if (field_ == Field::kOther) return true;
    std::vector<int64_t>& list = field_ == Field::kShape ? *entry_.shape : *entry_.offsets;
    // One more than the limit is enough to refuse it.
    if (list.size() <= kMostDimensions) list.push_back(static_cast<int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (field_ == Field::kType) entry_.code = std::move(value);
    return expect(Token::kString);
  }

  bool start_object(size_t) override { return enter(Token::kObject); }
  bool start_array(size_t) override { return enter(Token::kArray); }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool end_object() override { return --depth_ != 1 || isMetadata() || note(addEntry()); }

  bool key(std::string& name) override {
    if (depth_ == 1) return note(beginEntry(std::move(name)));
    return depth_ > 2 || isMetadata() || beginField(name) || note(malformed());
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override {
    return note(invalidInput("its header is not valid JSON"));
  }

 private:
  enum class Token : uint8_t { kNull, kSize, kString, kArray, kObject, kOther };
  enum class Field : uint8_t { kType, kShape, kOffsets, kOther };

  struct Entry {
    std::string name;
    std::optional<std::string> code;
    std::optional<std::vector<int64_t>> shape, offsets;
  };

  bool isMetadata() const { return entry_.name == kSafetensorsMetadata; }

  bool note(const absl::Status& status) {
    status_.Update(status);
    return status.ok();
  }

  absl::Status malformed() const {
    if (isMetadata()) return invalidInput("its ", entry_.name, " is not a map of strings");
    return invalidInput("tensor '", entry_.name,
                        "' lacks a well-formed dtype, shape or data_offsets");
  }

  bool fitsHere(Token token) const {
    if (depth_ <= 1) return token == Token::kObject || (token == Token::kNull && isMetadata());
    if (isMetadata() || field_ == Field::kType) return token == Token::kString;
    return field_ == Field::kOther || token == (depth_ == 2 ? Token::kArray : Token::kSize);
  }

  bool expect(Token token) { return fitsHere(token) || note(malformed()); }

  bool enter(Token token) {
    const bool fits = expect(token);
    ++depth_;
    return fits;
  }

  absl::Status beginEntry(std::string name) {
    entry_ = {.name = std::move(name)};
    field_ = Field::kOther;
    if (isMetadata() ? std::exchange(hasMetadata_, true) : outline_.tensors.contains(entry_.name)) {
      return invalidInput("'", entry_.name, "' appears twice");
    }
    if (isMetadata() || outline_.tensors.size() < kMostTensors) return absl::OkStatus();
    return invalidInput("it has more tensors than the limit of ", kMostTensors,
                        "; stack them, or split the file");
  }

  // False if the entry has that field already.
  bool beginField(std::string_view name) {
    const auto begin = [&](Field field, auto& value) {
      field_ = field;
      if (value.has_value()) return false;
      value.emplace();
      return true;
    };
    if (name == "dtype") return begin(Field::kType, entry_.code);
    if (name == "shape") return begin(Field::kShape, entry_.shape);
    if (name == "data_offsets") return begin(Field::kOffsets, entry_.offsets);
    field_ = Field::kOther;
    return true;
  }

  absl::Status addEntry() {
    auto& [name, code, shape, offsets] = entry_;
    if (!code || !shape || !offsets || offsets->size() != 2) return malformed();
    const auto width = bitWidth(*code);
    if (!width) return invalidInput("tensor '", name, "' has the unknown dtype '", *code, "'");
    if (const absl::Status fits = checkShapeLimits((*width + 7) / 8, *shape); !fits.ok()) {
      return withPrefix(fits, absl::StrCat("tensor '", name, "': "));
    }
    const int64_t bits = *checkedByteSize(*width, *shape);
    if (bits % 8 != 0 || bits / 8 != offsets->back() - offsets->front()) {
      return invalidInput("tensor '", name, "' is ", *code, " ", formatShape(*shape),
                          ", which does not fill its data_offsets ", formatShape(*offsets));
    }
    HostTensor tensor{.type = dataTypeFromCode(*code).value_or(program::DATA_TYPE_UNSPECIFIED),
                      .shape = *std::move(shape)};
    if (tensor.type == program::DATA_TYPE_UNSPECIFIED) tensor.foreignType = *code;
    const auto added = outline_.tensors.emplace(name, std::move(tensor)).first;
    outline_.places.push_back({added, offsets->front(), offsets->back()});
    return absl::OkStatus();
  }

  SafetensorsOutline outline_;
  absl::Status status_;
  int depth_ = 0;  // 1 among the names, 2 among an entry's fields.
  Entry entry_;
  Field field_ = Field::kOther;
  bool hasMetadata_ = false;
};

}  // namespace

absl::StatusOr<SafetensorsOutline> parseSafetensorsHeader(std::string_view text) {
  MW_RETURN_IF_ERROR(withPrefix(checkJsonLimits(text), "in its header, "));
  HeaderEvents events;
  nlohmann::json::sax_parse(text, &events);
  return std::move(events).result();
}

}  // namespace meshwright
