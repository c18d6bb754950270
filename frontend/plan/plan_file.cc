#include "frontend/plan/plan_file.h"

#include <filesystem>

#include "dialects/limits.h"
#include "frontend/cluster_file.h"
#include "frontend/import/bounded_file.h"
#include "llvm/Support/GlobPattern.h"

namespace meshwright {

namespace protobuf = google::protobuf;

FailureOr<PlanFile> PlanFile::read(MLIRContext& context, const std::string& path) {
  if (path.empty()) return PlanFile(context, path);
  const auto contents = openBounded(path, limits::kMostSettingsBytes,
                                    "name a plan, and let its globs stand for many names");
  if (!contents.ok()) return emitError(UnknownLoc::get(&context), contents.status().message());
  FailureOr<PlanFile> file = parse(context, asText((*contents)->bytes()), path);
  if (succeeded(file) && file->message_.has_cluster()) {
    file->setCluster(file->message_.cluster(), std::filesystem::path(path).parent_path());
  }
  return file;
}

FailureOr<PlanFile> PlanFile::parse(MLIRContext& context, StringRef contents,
                                    const std::string& name) {
  PlanFile file(context, name);
  if (failed(file.file_.parse(contents, file.message_))) return failure();
  if (file.message_.ByteSizeLong() == 0) {
    emitWarning(file.file_.at(0, 0), "the plan is empty, so it adds no mesh and no optimizer");
  }
  return file;
}

PlanFile PlanFile::withoutOptimizer() const {
  PlanFile copy = *this;
  copy.message_.clear_optimizer();
  return copy;
}

PlanFile PlanFile::with(plan::Plan message) const {
  PlanFile copy = *this;
  copy.message_ = std::move(message);
  return copy;
}

void PlanFile::setCluster(const std::string& name, const std::string& folder) {
  message_.set_cluster(resolveCluster(name, folder));
}

void PlanFile::addInput(const std::string& name, ArrayRef<int64_t> shape) {
  plan::Plan::Input& input = *message_.add_input();
  input.set_name(name);
  input.mutable_shape()->Add(shape.begin(), shape.end());
}

Location PlanFile::locate(StringRef field, int index) const {
  return file_.locate(*plan::Plan::descriptor(), field, index);
}

Location PlanFile::locateInPipeline(StringRef field) const {
  const protobuf::FieldDescriptor* known =
      plan::Pipeline::descriptor()->FindFieldByName(field.str());
  const protobuf::TextFormat::ParseInfoTree* inner =
      file_.places() ? file_.places()->GetTreeForNested(
                           plan::Plan::descriptor()->FindFieldByName("pipeline"), -1)
                     : nullptr;
  if (!inner) return locate("pipeline");
  const auto place =
      known->is_repeated() ? inner->GetFieldLocation(known, 0) : inner->GetFieldLocation(known);
  return place.ok() ? file_.at(place->full.start.line + 1, place->full.start.column + 1)
                    : locate("pipeline");
}

std::vector<std::string> matchNames(const std::string& pattern, ArrayRef<std::string> names) {
  if (llvm::is_contained(names, pattern)) return {pattern};
  llvm::Expected<llvm::GlobPattern> glob =
      llvm::GlobPattern::create(pattern, limits::kMostGlobAlternatives);
  if (!glob) {
    llvm::consumeError(glob.takeError());
    return {};
  }
  std::vector<std::string> matches;
  llvm::copy_if(names, std::back_inserter(matches),
                [&](const std::string& name) { return glob->match(name); });
  return matches;
}

}  // namespace meshwright
