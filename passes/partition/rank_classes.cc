#include "passes/partition/rank_classes.h"

#include <map>

#include "passes/partition/exchange.h"
#include "passes/partition/halo.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Sharding;
using Signature = std::vector<int64_t>;

/// All that makes one rank's program differ from another's. Layers repeat, so it is little.
class Differences {
 public:
  explicit Differences(Block& body) {
    for (Operation& op : body) {
      if (op.getNumResults() == 0 || !isNew(&op)) continue;
      const Sharding result = dist::shardingOf(op.getResult(0));
      tensors_.push_back(result);
      if (dist::isStep(&op)) steps_.emplace_back(dist::shardingOf(op.getOperand(0)), result);
      if (isa<nn::Positional>(op)) addHalos(&op, result);
    }
  }

  Signature signatureOf(int64_t rank) const {
    Signature signature;
    for (const Sharding& tensor : tensors_) appendBlocks(tensor, rank, signature);
    for (const auto& [from, to] : steps_) appendExchangeSignature(from, to, rank, signature);
    for (const auto& [mesh, halos] : halos_) {
      const std::optional<Shape> coordinates = mesh.getCoordinatesOf(rank);
      if (!coordinates) continue;
      for (const Halos::Fetch& fetch : halos.fetches()) {
        fetch.exchange.appendSignature(*coordinates, signature);
      }
      for (const nn::FactorRule::Window& window : halos.windowsAt(*coordinates)) {
        for (const auto& side : window.narrow) signature.push_back(side.offset);
      }
    }
    return signature;
  }

 private:
  /// Micro-batches are classified before each op has been made to follow its rule.
  void addHalos(Operation* op, const Sharding& result) {
    auto shardings = llvm::map_to_vector(tensorsOf(op), dist::shardingOf);
    if (!followsRule(op)) {
      OpSharding choice = chooseOpSharding(op, result);
      shardings = std::move(choice.operands);
      shardings.push_back(choice.result);
      llvm::append_range(tensors_, shardings);
    }
    halos_.emplace_back(result.mesh, Halos(shardings, cast<nn::Shardable>(op).getFactorRule()));
  }

  bool isNew(Operation* op) {
    const bool hasOwnWork = dist::isStep(op) || isa<nn::Positional>(op);
    SmallVector<Attribute> key;
    for (const Value tensor : hasOwnWork ? tensorsOf(op) : SmallVector<Value>(op->getResults())) {
      key.append({TypeAttr::get(tensor.getType()), dist::shardingAttrOf(tensor)});
    }
    if (hasOwnWork) key.append({op->getName().getIdentifier(), op->getAttrDictionary()});
    return seen_.insert(ArrayAttr::get(op->getContext(), key)).second;
  }

  static void appendBlocks(const Sharding& tensor, int64_t rank, Signature& signature) {
    const std::optional<Shape> coordinates = tensor.mesh.getCoordinatesOf(rank);
    signature.push_back(coordinates ? 1 : 0);
    if (!coordinates) return;
    for (const dist::DimLayout& layout : tensor.dims) {
      for (const dist::Factor& factor : layout) {
        if (factor.axes.empty()) continue;
        signature.push_back(
            factor.blocks[dist::blockIndex(tensor.mesh.getSizes(), factor, *coordinates)]);
      }
    }
  }

  DenseSet<Attribute> seen_;
  SmallVector<Sharding> tensors_;
  SmallVector<std::pair<Sharding, Sharding>> steps_;
  SmallVector<std::pair<dist::MeshAttr, Halos>, 0> halos_;
};

}  // namespace

SmallVector<Shape> classifyRanks(Block& body, int64_t rankCount) {
  const Differences differences(body);
  std::map<Signature, size_t> positions;
  SmallVector<Shape> classes;
  for (const int64_t rank : llvm::seq(rankCount)) {
    const auto [entry, isNew] =
        positions.try_emplace(differences.signatureOf(rank), classes.size());
    if (isNew) classes.emplace_back();
    classes[entry->second].push_back(rank);
  }
  return classes;
}

}  // namespace meshwright
