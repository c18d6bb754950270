// Reads a message that a person has typed, and remembers where each of its fields stands.
#pragma once

#include <memory>

#include "dialects/mlir.h"
#include "google/protobuf/text_format.h"

namespace meshwright {

class TypedFile {
 public:
  /// For messages: what the file is, and the page that describes it.
  struct Kind {
    StringRef noun;
    StringRef page;
  };

  TypedFile(MLIRContext& context, std::string path, Kind kind)
      : context_(&context), path_(std::move(path)), kind_(kind) {}

  /// Text format or JSON.
  LogicalResult parse(StringRef contents, google::protobuf::Message& message);

  /// Where a top-level field is written; `index` picks an entry of a repeated one.
  Location locate(const google::protobuf::Descriptor& schema, StringRef field,
                  int index = -1) const;
  /// Counted from 1. With zeros, the whole file.
  Location at(int line, int column) const;
  /// Null for JSON.
  const google::protobuf::TextFormat::ParseInfoTree* places() const { return places_.get(); }

 private:
  LogicalResult parseText(const std::string& text, google::protobuf::Message& message);
  LogicalResult parseJson(const std::string& text, google::protobuf::Message& message);
  std::string explain(const std::string& complaint, StringRef line,
                      const google::protobuf::Descriptor& schema) const;

  MLIRContext* context_;
  std::string path_;
  Kind kind_;
  std::shared_ptr<google::protobuf::TextFormat::ParseInfoTree> places_;
};

/// Ends a message about a name that is not among `names`: "; did you mean ...".
std::string suggestNames(const std::string& name, ArrayRef<std::string> names);

}  // namespace meshwright
