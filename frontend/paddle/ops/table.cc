#include "frontend/paddle/ops/table.h"

#include "frontend/functions/shapes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::paddle_import {

const OpRow* findOp(StringRef type, bool isFromProtobuf) {
  static const llvm::StringMap<OpRow> kRows = [] {
    llvm::StringMap<OpRow> rows;
    for (auto family : {creationOps, elementwiseOps, indexingOps, layerOps, lossOps, reductionOps,
                        shapeOps, windowOps}) {
      for (const OpRow& row : family()) {
        for (const StringRef name : llvm::split(row.names, ' ')) rows[name] = row;
      }
    }
    return rows;
  }();
  if (isFromProtobuf) {
    if (type == "sum") type = "add_n";
    // PaddlePaddle 1's ops of these names mean something else.
    constexpr StringLiteral kOutdated[] = {"expand",  "expand_as",      "flatten",
                                           "one_hot", "nearest_interp", "bilinear_interp"};
    if (llvm::is_contained(kOutdated, type)) return nullptr;
    if (type == "mean") type = "mean_all";
  }
  const auto found = kRows.find(type);
  return found == kRows.end() ? nullptr : &found->second;
}

Result withChannelsFirst(Node& node, Tensor x, function_ref<Result(Tensor)> layer) {
  if (x.rank() < 2) return node.refuse("it needs a batch and channels, not {0}", x.type());
  const std::string format = node.text("data_format", node.text("data_layout"));
  if (!format.ends_with('C') || x.rank() == 2) return layer(x);
  MW_TRY(const Tensor y, layer(fn::moveDim(x, x.rank() - 1, 1)));
  return fn::moveDim(y, 1, y.rank() - 1);
}

}  // namespace meshwright::paddle_import
