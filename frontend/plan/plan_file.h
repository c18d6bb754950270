// Reads a plan, and remembers where each of its fields stands.
#pragma once

#include "frontend/plan/plan.pb.h"
#include "frontend/plan/typed_file.h"

namespace meshwright {

class PlanFile {
 public:
  /// Text format or JSON. An empty path gives an empty plan.
  static FailureOr<PlanFile> read(MLIRContext& context, const std::string& path);
  /// `name` stands for the file in messages.
  static FailureOr<PlanFile> parse(MLIRContext& context, StringRef contents,
                                   const std::string& name);

  PlanFile withoutOptimizer() const;
  /// The fields that `message` has kept are still found where they are written.
  PlanFile with(plan::Plan message) const;
  /// A preset, or a file whose path starts from `folder`.
  void setCluster(const std::string& name, const std::string& folder = "");
  void addInput(const std::string& name, ArrayRef<int64_t> shape);

  const plan::Plan& message() const { return message_; }
  /// Where a top-level field is written; `index` picks an entry of a repeated one.
  Location locate(StringRef field, int index = -1) const;
  Location locateInPipeline(StringRef field) const;

 private:
  PlanFile(MLIRContext& context, std::string path)
      : file_(context, std::move(path), {"plan", "docs/plan.md"}) {}

  TypedFile file_;
  plan::Plan message_;
};

/// The names that a plan's pattern selects: itself if it is one, and otherwise those that it
/// matches as a glob.
std::vector<std::string> matchNames(const std::string& pattern, ArrayRef<std::string> names);

}  // namespace meshwright
