// A model as the search sees it: the forward pass, in which repeated layers share their ops. An op
// stands for its derivative too.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "passes/planner/cluster/cost_model.h"

namespace meshwright::planner {

/// A dimension is viewed as [outer, size, the rest], and the middle is dealt out.
struct Cut {
  int dim = -1;
  int64_t outer = 1;
  int64_t size = 1;

  bool isWhole() const { return dim < 0; }
  bool operator==(const Cut&) const = default;
};

/// A way to split an op over one mesh axis: a part of a factor of its rule, viewed as in a `Cut`.
struct Split {
  int factor = -1;
  int64_t outer = 1;
  int64_t size = 1;
  std::vector<Cut> operands;
  Cut result;
  bool isPartial = false;  // The result.
  /// For a fork that is whole: it adds up its users' partial gradients before they are reduced.
  bool sumsGradients = false;
  double halo = 0;                             // The share of a tensor that a neighbour needs.
  double Product::* extent = &Product::batch;  // What shrinks in a product.
  double keptBytes = 0;                        // Beyond the op's own.

  bool isWhole() const { return factor < 0; }
  bool isAlong(const Split& other) const { return factor == other.factor && outer == other.outer; }
};

/// What the user has said of a value, by dimension: the axes that split it, or nothing if it is
/// open.
using Mark = std::vector<std::optional<std::vector<std::string>>>;

struct Op {
  /// A value with several uses passes through a fork, so that they can share one reshard.
  enum class Role : uint8_t { Input, Parameter, Buffer, Fork, Output, Other };

  Role role = Role::Other;
  int count = 1;  // How often the model has it.
  std::vector<int64_t> shape;
  double bytes = 0;      // Of the result, as it would be sent.
  double keptBytes = 0;  // For the backward pass.
  double traffic = 0;    // The bytes that it is expected to read and write, once it is fused.
  std::variant<std::monostate, Product, program::Convolution, Attention> work;
  int dataGradients = 0;  // How many of its operands need one.
  int weightGradients = 0;
  bool hasGradient = false;
  bool fromInputs = false;
  bool isRecomputed = false;  // At the user's wish.
  std::optional<Mark> mark;

  std::vector<Split> splits;  // The first leaves it whole.
  int byRows = 0;             // The one that splits the batch, or 0.

  bool isSource() const { return role <= Role::Buffer; }
  double elements() const;
};

struct Edge {
  int from;
  int to;
  int operand;
  int count = 0;
};

/// What some layers consist of, as positions in the graph's lists.
struct LayerKind {
  std::vector<int> ops;
  std::vector<int> edges;
  std::vector<int> entering;  // The activations that a cut before the layer would send.

  auto operator<=>(const LayerKind&) const = default;
};

struct Graph {
  struct Layer {
    std::string path;
    std::string className;
    int kind = 0;
    bool isNamed = false;  // Whether `recompute` can select it.
  };
  /// A weight that more than one layer reads.
  struct Shared {
    int op;
    int firstLayer;
    int lastLayer;
  };
  /// A value that a rule can match.
  struct Name {
    std::string text;
    int op = -1;  // None if no rule may be added for it.
  };

  std::vector<Op> ops;
  std::vector<Edge> edges;
  std::vector<Layer> layers;  // Those between which a pipeline is cut.
  std::vector<LayerKind> kinds;
  std::vector<Shared> shared;
  std::vector<Name> names;
  std::vector<std::string> layerPaths;  // Of inner layers too.

  int64_t size = 0;  // How many ops there are with all the repetitions.
  int64_t rows = 1;  // Of the batch.
  bool trains = false;
  double optimizerBytes = 0;  // For each trained element.
};

}  // namespace meshwright::planner
