// Reads a plan, and remembers where each of its fields stands.
#pragma once

#include <memory>

#include "dialects/mlir.h"
#include "frontend/plan/plan.pb.h"
#include "google/protobuf/text_format.h"

namespace meshwright {

class PlanFile {
 public:
  /// Text format or JSON. An empty path gives an empty plan.
  static FailureOr<PlanFile> read(MLIRContext& context, const std::string& path);
  /// `name` stands for the file in messages.
  static FailureOr<PlanFile> parse(MLIRContext& context, StringRef contents,
                                   const std::string& name);

  PlanFile withoutOptimizer() const;
  void addInput(const std::string& name, ArrayRef<int64_t> shape);

  const plan::Plan& message() const { return message_; }
  /// Where a top-level field is written; `index` picks an entry of a repeated one.
  Location locate(StringRef field, int index = -1) const;
  Location locateInPipeline(StringRef field) const;

 private:
  PlanFile(MLIRContext& context, std::string path) : context_(&context), path_(std::move(path)) {}

  Location at(int line, int column) const;
  LogicalResult parseText(const std::string& text);
  LogicalResult parseJson(const std::string& text);

  MLIRContext* context_;
  std::string path_;
  plan::Plan message_;
  std::shared_ptr<google::protobuf::TextFormat::ParseInfoTree> places_;  // Null for JSON.
};

/// The names that a plan's pattern selects: itself if it is one, and otherwise those that it
/// matches as a glob.
std::vector<std::string> matchNames(const std::string& pattern, ArrayRef<std::string> names);

/// Ends a message about a name that is not among `names`: "; did you mean ...".
std::string suggestNames(const std::string& name, ArrayRef<std::string> names);

}  // namespace meshwright
