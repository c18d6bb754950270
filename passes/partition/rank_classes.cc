#include "passes/partition/rank_classes.h"

#include <map>

#include "passes/partition/exchange.h"
#include "passes/partition/halo.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Interned;
using dist::Sharding;
using Signature = std::vector<int64_t>;

bool hasEqualBlocks(const Sharding& tensor) {
  return llvm::all_of(tensor.dims, [](const dist::DimLayout& layout) {
    return llvm::all_of(layout, [](const auto& each) { return llvm::all_equal(each.blocks); });
  });
}

/// Starts from one class, and divides it by all that makes one rank's program differ from
/// another's. Layers repeat, so that is little, and each thing concerns only the ranks of its mesh.
class Classifier {
 public:
  explicit Classifier(int64_t rankCount) : classOf_(rankCount) {}

  void add(Operation* op) {
    const Interned& result = dist::internedOf(op->getResult(0));
    if (tensors_.insert(&result).second) addTensor(result);
    if (dist::isStep(op)) addStep(dist::internedOf(op->getOperand(0)), result);
    if (isa<nn::Positional>(op) && isNew(op)) addHalos(op, result);
  }

  SmallVector<Shape> classes() const {
    DenseMap<int64_t, size_t> positions;
    SmallVector<Shape> classes;
    for (auto [rank, number] : llvm::enumerate(classOf_)) {
      const auto [entry, isNew] = positions.try_emplace(number, classes.size());
      if (isNew) classes.emplace_back();
      classes[entry->second].push_back(static_cast<int64_t>(rank));
    }
    return classes;
  }

 private:
  using Describe = function_ref<void(int64_t rank, const Shape& coordinates, Signature&)>;

  /// Sets the mesh's ranks apart from the others, and from each other if their signatures differ.
  void divide(dist::MeshAttr mesh, Describe describe) {
    std::map<Signature, int64_t> numbers;
    for (const int64_t position : llvm::seq(mesh.getRankCount())) {
      const int64_t rank = mesh.getRankAt(position);
      if (rank >= std::ssize(classOf_)) continue;
      Signature signature{classOf_[rank]};
      describe(rank, mesh.getCoordinatesAt(position), signature);
      const auto [entry, isNew] = numbers.try_emplace(std::move(signature), nextNumber_);
      if (isNew) ++nextNumber_;
      classOf_[rank] = entry->second;
    }
  }

  void addTensor(const Sharding& tensor) {
    if (!meshes_.insert(tensor.mesh).second && hasEqualBlocks(tensor)) return;
    divide(tensor.mesh, [&](int64_t /*rank*/, const Shape& coordinates, Signature& signature) {
      for (const dist::DimLayout& layout : tensor.dims) {
        for (const dist::Factor& factor : layout) {
          if (factor.axes.empty()) continue;
          signature.push_back(
              factor.blocks[dist::blockIndex(tensor.mesh.getSizes(), factor, coordinates)]);
        }
      }
    });
  }

  void addStep(const Interned& from, const Interned& to) {
    if (!steps_.insert({&from, &to}).second) return;
    if (!stepBetween(from, to).value().isRouted() && hasEqualBlocks(from) && hasEqualBlocks(to)) {
      return;
    }
    const ExchangeSignatures signatures(from, to);
    const auto describe = [&](int64_t rank, const Shape& /*coordinates*/, Signature& signature) {
      signatures.append(rank, signature);
    };
    divide(from.mesh, describe);
    if (to.mesh != from.mesh) divide(to.mesh, describe);
  }

  /// Micro-batches are classified before each op has been made to follow its rule.
  void addHalos(Operation* op, const Sharding& result) {
    auto shardings = llvm::map_to_vector(tensorsOf(op), dist::shardingOf);
    if (!followsRule(op)) {
      OpSharding choice = chooseOpSharding(op, result);
      shardings = std::move(choice.operands);
      shardings.push_back(choice.result);
      for (const Sharding& each : shardings) addTensor(each);
    }
    const Halos halos(shardings, internedRuleOf(op));
    divide(result.mesh, [&](int64_t /*rank*/, const Shape& coordinates, Signature& signature) {
      for (const Halos::Fetch& fetch : halos.fetches()) {
        fetch.exchange.appendSignature(coordinates, signature);
      }
      for (const nn::FactorRule::Window& window : halos.windowsAt(coordinates)) {
        for (const auto& side : window.narrow) signature.push_back(side.offset);
      }
    });
  }

  bool isNew(Operation* op) {
    SmallVector<Attribute> key{op->getName().getIdentifier(), op->getAttrDictionary()};
    for (const Value tensor : tensorsOf(op)) {
      key.append({TypeAttr::get(tensor.getType()), dist::shardingAttrOf(tensor)});
    }
    return positionals_.insert(ArrayAttr::get(op->getContext(), key)).second;
  }

  Shape classOf_;  // By rank.
  int64_t nextNumber_ = 1;
  DenseSet<dist::MeshAttr> meshes_;
  DenseSet<const Interned*> tensors_;
  DenseSet<std::pair<const Interned*, const Interned*>> steps_;
  DenseSet<Attribute> positionals_;
};

}  // namespace

SmallVector<Shape> classifyRanks(Block& body, int64_t rankCount) {
  Classifier classifier(rankCount);
  for (Operation& op : body) {
    if (op.getNumResults() > 0) classifier.add(&op);
  }
  return classifier.classes();
}

}  // namespace meshwright
