#include "frontend/plan/plan_file.h"

#include "frontend/plan/spelling.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/util/json_util.h"
#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/Regex.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

namespace protobuf = google::protobuf;

constexpr StringLiteral kUnsupportedFields[] = {"auto"};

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

/// Protobuf's complaint about `line`, with the way out.
std::string explain(const std::string& complaint, StringRef line) {
  for (const StringRef quote : {"\u2018", "\u2019", "\u201C", "\u201D"}) {
    if (line.contains(quote)) return "this line has curly quotes; write plain ones, \"like these\"";
  }
  SmallVector<StringRef> parts;
  const llvm::Regex unknownField(
      R"re(("([a-zA-Z.]*)" has no field named|no such field:) ["']([^"']*))re");
  if (!unknownField.match(complaint, &parts)) {
    return StringRef(complaint).rtrim('.').str() + "; docs/plan.md has a plan's syntax and fields";
  }
  const std::string name = parts[3].str();
  if (llvm::is_contained(kUnsupportedFields, name)) {
    return "this version does not support `" + name + "`; remove it from the plan";
  }
  const protobuf::Descriptor* owner =
      protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(parts[2].str());
  std::vector<std::string> names;
  collectFields(owner ? *owner : *plan::Plan::descriptor(), /*nested=*/!owner, names);
  return "there is no field '" + name + "' here" + suggestNames(name, names);
}

}  // namespace

FailureOr<PlanFile> PlanFile::read(MLIRContext& context, const std::string& path) {
  if (path.empty()) return PlanFile(context, path);
  const absl::StatusOr<std::string> contents = readFile(path);
  if (!contents.ok()) return emitError(UnknownLoc::get(&context), contents.status().message());
  return parse(context, *contents, path);
}

FailureOr<PlanFile> PlanFile::parse(MLIRContext& context, StringRef contents,
                                    const std::string& name) {
  PlanFile file(context, name);
  const std::optional<std::string> decoded = decodeText(contents);
  if (!decoded || StringRef(*decoded).contains('\0')) {
    return emitError(file.at(0, 0), "the plan is not text that can be read; save it as UTF-8");
  }
  const std::string text = respellFields(*decoded, *plan::Plan::descriptor());
  const bool isJson = StringRef(text).ltrim().starts_with("{");
  if (failed(isJson ? file.parseJson(text) : file.parseText(text))) return failure();
  respellValues(file.message_);
  if (file.message_.ByteSizeLong() == 0) {
    emitWarning(file.at(0, 0), "the plan is empty, so it adds no mesh and no optimizer");
  }
  return file;
}

PlanFile PlanFile::withoutOptimizer() const {
  PlanFile copy = *this;
  copy.message_.clear_optimizer();
  return copy;
}

void PlanFile::addInput(const std::string& name, ArrayRef<int64_t> shape) {
  plan::Plan::Input& input = *message_.add_input();
  input.set_name(name);
  input.mutable_shape()->Add(shape.begin(), shape.end());
}

LogicalResult PlanFile::parseText(const std::string& text) {
  FirstError error;
  places_ = std::make_shared<protobuf::TextFormat::ParseInfoTree>();
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(places_.get());
  if (parser.ParseFromString(text, &message_)) return success();
  return emitError(at(error.line, error.column), explain(error.message, lineOf(text, error.line)));
}

LogicalResult PlanFile::parseJson(const std::string& text) {
  if (const StringRef key = repeatedKey(text); !key.empty()) {
    const auto before =
        static_cast<int>(StringRef(text).take_front(key.data() - text.data()).count('\n'));
    return emitError(at(before + 1, 0))
           << "'" << key << "' is given twice here, perhaps in two spellings; keep one, with a "
           << "list if the field takes several values";
  }
  const absl::Status status = protobuf::util::JsonStringToMessage(text, &message_);
  if (status.ok()) return success();
  // Protobuf pads its messages with a varying number of spaces.
  SmallVector<StringRef> words;
  llvm::SplitString(status.message(), words);
  const std::string complaint = llvm::join(words, " ");
  SmallVector<StringRef> place;
  int line = 0;
  if (llvm::Regex("near ([0-9]+):").match(complaint, &place)) place[1].getAsInteger(10, line);
  return emitError(at(line, 0), explain(complaint, lineOf(text, line)));
}

Location PlanFile::at(int line, int column) const {
  if (path_.empty()) return UnknownLoc::get(context_);
  return FileLineColLoc::get(context_, path_, line, column);
}

Location PlanFile::locate(StringRef field, int index) const {
  if (!places_) return at(0, 0);
  const protobuf::FieldDescriptor* known = plan::Plan::descriptor()->FindFieldByName(field.str());
  const auto place =
      index < 0 ? places_->GetFieldLocation(known) : places_->GetFieldLocation(known, index);
  return place.ok() ? at(place->full.start.line + 1, place->full.start.column + 1) : at(0, 0);
}

Location PlanFile::locateInPipeline(StringRef field) const {
  const protobuf::FieldDescriptor* known =
      plan::Pipeline::descriptor()->FindFieldByName(field.str());
  const protobuf::TextFormat::ParseInfoTree* inner =
      places_ ? places_->GetTreeForNested(plan::Plan::descriptor()->FindFieldByName("pipeline"), -1)
              : nullptr;
  if (!inner) return locate("pipeline");
  const auto place =
      known->is_repeated() ? inner->GetFieldLocation(known, 0) : inner->GetFieldLocation(known);
  return place.ok() ? at(place->full.start.line + 1, place->full.start.column + 1)
                    : locate("pipeline");
}

std::vector<std::string> matchNames(const std::string& pattern, ArrayRef<std::string> names) {
  if (llvm::is_contained(names, pattern)) return {pattern};
  constexpr size_t kMaxAlternatives = 1024;
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern, kMaxAlternatives);
  if (!glob) {
    llvm::consumeError(glob.takeError());
    return {};
  }
  std::vector<std::string> matches;
  llvm::copy_if(names, std::back_inserter(matches),
                [&](const std::string& name) { return glob->match(name); });
  return matches;
}

std::string suggestNames(const std::string& name, ArrayRef<std::string> names) {
  const std::vector<std::string> similar = similarNames(name, names);
  if (!similar.empty()) return "; did you mean " + formatNames(similar) + "?";
  return "; there " + std::string(names.size() > 1 ? "are " : "is ") + formatNames(names);
}

}  // namespace meshwright
