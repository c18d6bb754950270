#include "passes/settings.h"

#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace meshwright {
namespace {

struct FirstError final : google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, absl::string_view text) override {
    if (message.empty()) message = text;
  }
  std::string message;
};

}  // namespace

std::optional<std::string> parseSettings(llvm::StringRef text,
                                         google::protobuf::Message& settings) {
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (parser.ParseFromString(text.str(), &settings)) return std::nullopt;
  return error.message;
}

std::string settingsText(const google::protobuf::Message& settings) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  std::ignore = printer.PrintToString(settings, &text);
  return llvm::StringRef(text).trim().str();
}

}  // namespace meshwright
