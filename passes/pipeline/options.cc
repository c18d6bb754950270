#include "passes/pipeline/options.h"

#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright {
namespace {

constexpr int64_t kMostMicroBatches = 4096;
constexpr int64_t kMostVirtualStages = 256;
constexpr StringLiteral kSchedules[] = {"fthenb", "1f1b", "vpp",  "zb-h1",
                                        "zb-h2",  "zb-v", "auto", "table"};
constexpr StringLiteral kLosses[] = {"exact", "mean", "sum"};

struct FirstError final : google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, absl::string_view text) override {
    if (message.empty()) message = text;
  }
  std::string message;
};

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
  if (failed(isCount("micro_batches", options.micro_batches(), kMostMicroBatches)) ||
      failed(isCount("virtual_stages", virtualStagesOf(options), kMostVirtualStages)) ||
      failed(isAmong("schedule", options.schedule(), kSchedules)) ||
      failed(isAmong("loss", options.loss(), kLosses))) {
    return failure();
  }
  if (options.schedule() == "table" && options.table().empty()) {
    return error("schedule")
           << R"("table", so add a row for each stage, like table: "F0 F1 B0 B1")";
  }
  if (options.schedule() != "table" && !options.table().empty()) {
    return error("table") << R"(read only with schedule: "table"; say that, or remove the rows)";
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
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  std::ignore = printer.PrintToString(options, &text);
  module->setAttr(kPipelineAttr, StringAttr::get(module.getContext(), StringRef(text).trim()));
}

Location placeOfPipeline(ModuleOp module) {
  auto place = module->getAttrOfType<LocationAttr>(kPipelinePlaceAttr);
  return place ? Location(place) : module.getLoc();
}

FailureOr<plan::Pipeline> pipelineOf(ModuleOp module) {
  const Location place = placeOfPipeline(module);
  plan::Pipeline options;
  if (const Attribute given = module->getAttr(kPipelineAttr)) {
    FirstError error;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&error);
    auto text = dyn_cast<StringAttr>(given);
    if (!text || !parser.ParseFromString(text.str(), &options)) {
      return emitError(place) << "cannot read " << kPipelineAttr << ": " << error.message
                              << " Write it as in a plan, such as \"micro_batches: 8\"";
    }
  }
  if (failed(verifyPipeline(options, [&](StringRef /*field*/) { return place; }))) return failure();
  options.set_virtual_stages(virtualStagesOf(options));
  return options;
}

}  // namespace meshwright
