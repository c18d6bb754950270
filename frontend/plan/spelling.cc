#include "frontend/plan/spelling.h"

#include "absl/strings/str_replace.h"
#include "dialects/limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ConvertUTF.h"

namespace meshwright {
namespace {

namespace protobuf = google::protobuf;
using Field = protobuf::FieldDescriptor;

std::string lettersOf(StringRef name) {
  std::string letters = name.lower();
  llvm::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return letters;
}

void collectNames(const protobuf::Descriptor& message, llvm::StringMap<std::string>& names) {
  for (const int index : llvm::seq(message.field_count())) {
    const Field& field = *message.field(index);
    names[lettersOf(field.name())] = field.name();
    if (field.message_type()) collectNames(*field.message_type(), names);
  }
}

bool isComment(StringRef text) { return text.starts_with('#') || text.starts_with("//"); }

/// A comment, a quoted text, a word or one other character.
StringRef firstToken(StringRef text) {
  if (isComment(text)) return text.take_until([](char c) { return c == '\n'; });
  if (text[0] == '"' || text[0] == '\'') {
    size_t end = 1;
    while (end < text.size() && text[end] != text[0] && text[end] != '\n') {
      end += text[end] == '\\' ? 2 : 1;
    }
    return text.take_front(end + 1);
  }
  const StringRef word = text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
  return word.empty() ? text.take_front() : word;
}

/// A field with a default is a choice among the plan's own words. The others hold the user's names.
bool holdsKeyword(const Field& field) {
  return field.has_default_value() || field.name() == "precision";
}

/// In "layer:Conv2D", only what stands before the colon is a keyword.
std::string respelled(const Field& field, StringRef value) {
  value = value.trim();
  if (!holdsKeyword(field)) return value.str();
  const auto [keyword, rest] = value.split(':');
  return keyword.rtrim().lower() + (value.contains(':') ? ":" + rest.ltrim().str() : "");
}

}  // namespace

std::optional<std::string> decodeText(StringRef contents) {
  std::string text;
  const ArrayRef<char> bytes(contents.data(), contents.size());
  if (!llvm::hasUTF16ByteOrderMark(bytes)) {
    contents.consume_front("\xEF\xBB\xBF");
    text = contents;
  } else if (!llvm::convertUTF16ToUTF8String(bytes, text)) {
    return std::nullopt;
  }
  // To protobuf, a comment that ends in a lone carriage return would run on over the next lines.
  // Text that is copied from a web page has no-break spaces.
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\xC2\xA0", " "}});
}

std::string respellFields(StringRef text, const protobuf::Descriptor& schema) {
  llvm::StringMap<std::string> names = {{"true", "true"}, {"false", "false"}};
  collectNames(schema, names);
  std::string result;
  while (!text.empty()) {
    const StringRef token = firstToken(text);
    text = text.drop_front(token.size());
    if (isComment(token)) continue;
    const bool isKey = token.starts_with('"') && text.ltrim().starts_with(':');
    const auto name = names.find(lettersOf(isKey ? token.trim('"') : token));
    if (name == names.end()) {
      result += token;
    } else {
      result += isKey ? '"' + name->second + '"' : name->second;
    }
  }
  return result;
}

StringRef repeatedKey(StringRef json) {
  std::vector<llvm::StringSet<>> objects;
  while (!json.empty()) {
    const StringRef token = firstToken(json);
    json = json.drop_front(token.size());
    if (token == "{") objects.emplace_back();
    if (std::ssize(objects) > limits::kDeepestBrackets) break;  // Protobuf refuses it.
    if (objects.empty()) continue;
    if (token == "}") {
      objects.pop_back();
    } else if (!token.trim().empty() && json.ltrim().starts_with(':') &&
               !objects.back().insert(token.trim("\"'")).second) {
      return token.trim("\"'");
    }
  }
  return "";
}

void respellValues(protobuf::Message& message) {
  const protobuf::Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  for (const Field* field : fields) {
    const bool isText = field->cpp_type() == Field::CPPTYPE_STRING;
    if (!field->is_repeated()) {
      if (field->message_type()) respellValues(*access.MutableMessage(&message, field));
      if (isText) {
        access.SetString(&message, field, respelled(*field, access.GetString(message, field)));
      }
      continue;
    }
    for (const int i : llvm::seq(access.FieldSize(message, field))) {
      if (field->message_type()) respellValues(*access.MutableRepeatedMessage(&message, field, i));
      if (!isText) continue;
      access.SetRepeatedString(&message, field, i,
                               respelled(*field, access.GetRepeatedString(message, field, i)));
    }
  }
}

}  // namespace meshwright
