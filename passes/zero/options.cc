#include "passes/zero/options.h"

#include "absl/strings/str_cat.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/settings.h"

namespace meshwright {
namespace {

constexpr StringLiteral kPartitions[] = {"even", "by-size", "in-order", "buckets", "padded"};

LogicalResult verifyZero(const plan::Zero& options, Location place) {
  const auto error = [&](StringRef field) {
    return emitError(place) << "zero's " << field << " is ";
  };
  if (options.stage() < 0 || options.stage() > 3) {
    return error("stage") << options.stage() << "; choose 1 to partition the optimizer's state, "
                          << "2 for the gradients too, 3 for the parameters too, or 0 for nothing";
  }
  if (!llvm::is_contained(kPartitions, options.partition())) {
    return error("partition") << "\"" << options.partition() << "\"; choose from "
                              << llvm::join(ArrayRef(kPartitions), ", ");
  }
  if (options.has_group_size() && options.group_size() < 1) {
    return error("group_size") << options.group_size() << ", but must be at least 1";
  }
  if (options.has_bucket_mib() && !(options.bucket_mib() > 0)) {
    return error("bucket_mib") << absl::StrCat(options.bucket_mib()) << ", but must be above 0";
  }
  if (options.keep_whole() < 0) {
    return error("keep_whole") << options.keep_whole() << ", but must be at least 0";
  }
  if (options.prefetch() < 0) {
    return error("prefetch") << options.prefetch() << ", but must be at least 0";
  }
  return success();
}

}  // namespace

Location placeOfZero(ModuleOp module) {
  auto place = module->getAttrOfType<LocationAttr>(kZeroPlaceAttr);
  return place ? Location(place) : module.getLoc();
}

void setZero(ModuleOp module, const plan::Zero& options) {
  module->setAttr(kZeroAttr, StringAttr::get(module.getContext(), settingsText(options)));
}

FailureOr<plan::Zero> zeroOf(ModuleOp module) {
  plan::Zero options;
  const Attribute given = module->getAttr(kZeroAttr);
  if (!given) {
    options.set_stage(0);
    return options;
  }
  auto text = dyn_cast<StringAttr>(given);
  if (const auto error = text ? parseSettings(text, options) : "it is no string.") {
    return emitError(placeOfZero(module)) << "cannot read " << kZeroAttr << ": " << *error
                                          << " Write it as in a plan, such as \"stage: 2\"";
  }
  if (failed(verifyZero(options, placeOfZero(module)))) return failure();
  return options;
}

}  // namespace meshwright
