#include "passes/pipeline/options.h"

#include "dialects/limits.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/settings.h"

namespace meshwright {
namespace {

constexpr StringLiteral kSchedules[] = {"fthenb", "1f1b", "vpp",  "zb-h1",
                                        "zb-h2",  "zb-v", "auto", "table"};
constexpr StringLiteral kLosses[] = {"exact", "mean", "sum"};

/// Counted repeats multiply a compiled pattern's size, and back references take exponential time.
bool isCostlyPattern(StringRef segment) {
  if (!segment.consume_front("layer:")) return false;
  const auto startsBackReference = [](StringRef rest) {
    return !rest.empty() && (llvm::isDigit(rest[0]) || rest[0] == 'g');
  };
  return std::ssize(segment) > limits::kLongestLayerPattern || segment.contains('{') ||
         llvm::any_of(llvm::drop_begin(llvm::split(segment, '\\')), startsBackReference);
}

}  // namespace

LogicalResult verifyPipeline(const plan::Pipeline& options,
                             function_ref<Location(StringRef field)> locate) {
  const auto error = [&](StringRef field) {
    return emitError(locate(field)) << "the pipeline's " << field << " is ";
  };
  const auto isCount = [&](StringRef field, int64_t count, int64_t most) -> LogicalResult {
    if (count >= 1 && count <= most) return success();
    return error(field) << count << ", but must be from 1 to " << most;
  };
  const auto isAmong = [&](StringRef field, StringRef text,
                           ArrayRef<StringLiteral> choices) -> LogicalResult {
    if (llvm::is_contained(choices, text)) return success();
    return error(field) << "\"" << text << "\"; choose from " << llvm::join(choices, ", ");
  };
  if (failed(isCount("micro_batches", options.micro_batches(), limits::kMostMicroBatches)) ||
      failed(isCount("virtual_stages", virtualStagesOf(options), limits::kMostVirtualStages)) ||
      failed(isAmong("schedule", options.schedule(), kSchedules)) ||
      failed(isAmong("loss", options.loss(), kLosses))) {
    return failure();
  }
  if (isCostlyPattern(options.segment())) {
    return error("segment") << "a pattern with {...}, a back reference, or more than the limit of "
                            << limits::kLongestLayerPattern
                            << R"( characters; list the classes, as in "layer:Conv2D|Linear")";
  }
  if (options.schedule() == "table" && options.table().empty()) {
    return error("schedule")
           << R"("table", so add a row for each stage, like table: "F0 F1 B0 B1")";
  }
  if (options.schedule() != "table" && !options.table().empty()) {
    return error("table") << R"(read only with schedule: "table"; say that, or remove the rows)";
  }
  if (options.has_micro_batch_losses() && options.loss() == "exact") {
    return error("micro_batch_losses")
           << R"(only for loss: "mean" or "sum"; with "exact" a micro-batch has no loss of its own)";
  }
  if (options.has_micro_batch_losses() && options.micro_batch_losses().empty()) {
    return error("micro_batch_losses") << R"(empty; name the new output, such as "losses")";
  }
  if (options.has_memory_gib() && !(options.memory_gib() > 0)) {
    return error("memory_gib") << "not above 0";
  }
  return success();
}

int64_t virtualStagesOf(const plan::Pipeline& options) {
  if (options.has_virtual_stages()) return options.virtual_stages();
  return options.schedule() == "vpp" || options.schedule() == "zb-v" ? 2 : 1;
}

void setPipeline(ModuleOp module, const plan::Pipeline& options) {
  module->setAttr(kPipelineAttr, StringAttr::get(module.getContext(), settingsText(options)));
}

Location placeOfPipeline(ModuleOp module) {
  auto place = module->getAttrOfType<LocationAttr>(kPipelinePlaceAttr);
  return place ? Location(place) : module.getLoc();
}

FailureOr<plan::Pipeline> pipelineOf(ModuleOp module) {
  const Location place = placeOfPipeline(module);
  plan::Pipeline options;
  if (const Attribute given = module->getAttr(kPipelineAttr)) {
    auto text = dyn_cast<StringAttr>(given);
    if (const auto error = text ? parseSettings(text, options) : "it is no string.") {
      return emitError(place) << "cannot read " << kPipelineAttr << ": " << *error
                              << " Write it as in a plan, such as \"micro_batches: 8\"";
    }
  }
  if (failed(verifyPipeline(options, [&](StringRef /*field*/) { return place; }))) return failure();
  options.set_virtual_stages(virtualStagesOf(options));
  return options;
}

}  // namespace meshwright
