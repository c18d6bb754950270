#include "frontend/plan/typed_file.h"

#include "dialects/limits.h"
#include "frontend/plan/spelling.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/util/json_util.h"
#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/Regex.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

namespace protobuf = google::protobuf;

struct FirstError final : protobuf::io::ErrorCollector {
  void RecordError(int atLine, int atColumn, absl::string_view text) override {
    if (!message.empty()) return;
    line = atLine + 1;
    column = atColumn + 1;
    message = text;
  }
  int line = 0;
  int column = 0;
  std::string message;
};

void collectFields(const protobuf::Descriptor& message, bool nested,
                   std::vector<std::string>& names) {
  for (const int index : llvm::seq(message.field_count())) {
    const protobuf::FieldDescriptor& field = *message.field(index);
    if (!llvm::is_contained(names, field.name())) names.emplace_back(field.name());
    if (nested && field.message_type()) collectFields(*field.message_type(), nested, names);
  }
}

StringRef lineOf(StringRef text, int number) {
  for (; number > 1; --number) text = text.split('\n').second;
  return text.split('\n').first;
}

}  // namespace

/// Protobuf's complaint about `line`, with the way out.
std::string TypedFile::explain(const std::string& complaint, StringRef line,
                               const protobuf::Descriptor& schema) const {
  for (const StringRef quote : {"\u2018", "\u2019", "\u201C", "\u201D"}) {
    if (line.contains(quote)) return "this line has curly quotes; write plain ones, \"like these\"";
  }
  // It may quote a word of any length.
  constexpr size_t kLongestComplaint = 400;
  const StringRef shown = StringRef(complaint).take_front(kLongestComplaint);
  SmallVector<StringRef> parts;
  const llvm::Regex unknownField(
      R"re(("([a-zA-Z.]*)" has no field named|no such field:) ["']([^"']*))re");
  if (!unknownField.match(shown, &parts)) {
    return llvm::formatv("{0}; {1} has a {2}'s syntax and fields", shown.rtrim('.'), kind_.page,
                         kind_.noun);
  }
  const std::string name = parts[3].str();
  const protobuf::Descriptor* owner =
      protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(parts[2].str());
  std::vector<std::string> names;
  collectFields(owner ? *owner : schema, /*nested=*/!owner, names);
  return "there is no field '" + name + "' here" + suggestNames(name, names);
}

LogicalResult TypedFile::parse(StringRef contents, protobuf::Message& message) {
  const std::optional<std::string> decoded = decodeText(contents);
  if (!decoded || StringRef(*decoded).contains('\0')) {
    return emitError(at(0, 0)) << "the " << kind_.noun
                               << " is not text that can be read; save it as UTF-8";
  }
  const std::string text = respellFields(*decoded, *message.GetDescriptor());
  const bool isJson = StringRef(text).ltrim().starts_with("{");
  if (failed(isJson ? parseJson(text, message) : parseText(text, message))) return failure();
  respellValues(message);
  return success();
}

LogicalResult TypedFile::parseText(const std::string& text, protobuf::Message& message) {
  FirstError error;
  places_ = std::make_shared<protobuf::TextFormat::ParseInfoTree>();
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(places_.get());
  if (parser.ParseFromString(text, &message)) return success();
  return emitError(at(error.line, error.column),
                   explain(error.message, lineOf(text, error.line), *message.GetDescriptor()));
}

LogicalResult TypedFile::parseJson(const std::string& text, protobuf::Message& message) {
  if (const StringRef key = repeatedKey(text); !key.empty()) {
    const auto before =
        static_cast<int>(StringRef(text).take_front(key.data() - text.data()).count('\n'));
    return emitError(at(before + 1, 0))
           << "'" << key << "' is given twice here, perhaps in two spellings; keep one, with a "
           << "list if the field takes several values";
  }
  const absl::Status status = protobuf::util::JsonStringToMessage(text, &message);
  if (status.ok()) return success();
  // Protobuf pads its messages with a varying number of spaces.
  SmallVector<StringRef> words;
  llvm::SplitString(status.message(), words);
  const std::string complaint = llvm::join(words, " ");
  SmallVector<StringRef> place;
  int line = 0;
  if (llvm::Regex("near ([0-9]+):").match(complaint, &place)) place[1].getAsInteger(10, line);
  return emitError(at(line, 0), explain(complaint, lineOf(text, line), *message.GetDescriptor()));
}

Location TypedFile::at(int line, int column) const {
  if (path_.empty()) return UnknownLoc::get(context_);
  return FileLineColLoc::get(context_, path_, line, column);
}

Location TypedFile::locate(const protobuf::Descriptor& schema, StringRef field, int index) const {
  if (!places_) return at(0, 0);
  const protobuf::FieldDescriptor* known = schema.FindFieldByName(field.str());
  const auto place =
      index < 0 ? places_->GetFieldLocation(known) : places_->GetFieldLocation(known, index);
  return place.ok() ? at(place->full.start.line + 1, place->full.start.column + 1) : at(0, 0);
}

std::string suggestNames(const std::string& name, ArrayRef<std::string> names) {
  if (StringRef(name).contains('{')) {
    if (auto glob = llvm::GlobPattern::create(name, limits::kMostGlobAlternatives); !glob) {
      llvm::consumeError(glob.takeError());
      return llvm::formatv(
          "; a glob's braces must pair up, may not nest, and may give up to {0} "
          "alternatives",
          limits::kMostGlobAlternatives);
    }
  }
  // Comparing two names takes the product of their lengths.
  constexpr size_t kLongestCompared = 256;
  std::vector<std::string> similar;
  if (name.size() <= kLongestCompared) similar = similarNames(name, names);
  if (!similar.empty()) return "; did you mean " + formatNames(similar) + "?";
  return "; there " + std::string(names.size() > 1 ? "are " : "is ") + formatNames(names);
}

}  // namespace meshwright
