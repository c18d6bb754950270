#include "frontend/import/imported_model.h"

#include "dialects/nn/ops.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/recognize/recognize.h"
#include "runtime/program/data_type.h"

namespace meshwright {

Block& beginModel(ModuleOp module) {
  module.getContext()->loadDialect<func::FuncDialect, nn::NnDialect, dist::DistDialect>();
  OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
  return *builder
              .create<func::FuncOp>(module.getLoc(), kMainFunction, builder.getFunctionType({}, {}))
              .addEntryBlock();
}

LogicalResult finishModel(ModuleOp module) {
  OpBuilder::atBlockEnd(modelBody(module)).create<func::ReturnOp>(module.getLoc());
  PassManager passes(module.getContext());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
  passes.addPass(createRecognizePass());
  passes.addPass(createCSEPass());
  return failed(passes.run(module)) ? failure() : verifyModel(module);
}

Type elementTypeOf(MLIRContext* context, program::DataType type) {
  if (type == program::BOOL) return IntegerType::get(context, 1);
  if (isIntegral(type) && type != program::U8) {
    return IntegerType::get(context, 8 * byteWidth(type));
  }
  if (type == program::F16) return Float16Type::get(context);
  if (type == program::BF16) return BFloat16Type::get(context);
  if (type == program::F32) return Float32Type::get(context);
  return type == program::F64 ? Float64Type::get(context) : nullptr;
}

Location nodeLocation(Location source, StringRef node, ArrayRef<std::string> scopes,
                      ArrayRef<std::string> classes) {
  Builder builder(source.getContext());
  NamedAttrList facts;
  facts.set("node", builder.getStringAttr(node));
  if (!scopes.empty()) {
    facts.set("scopes", builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(scopes)));
    facts.set("classes", builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(classes)));
  }
  return NameLoc::get(builder.getStringAttr(scopes.empty() ? "" : scopes.back()),
                      builder.getFusedLoc(source, facts.getDictionary(source.getContext())));
}

}  // namespace meshwright
