// The changes of sharding that one collective, or one local op, can make.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright::dist {

struct Step {
  enum class Kind : uint8_t {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    LocalSlice,
    MakePartial,
    Permute,
    SendRecv,
  };

  Kind kind;
  Axes axes;                   // Those of a group, whose members are in row-major order over them.
  std::vector<Axes> gathered;  // By dimension: the minor axes that it loses.
  std::vector<Axes> split;     // And those that it gains.

  /// Whether the step follows no mesh axis. It then has nothing but its kind.
  bool isRouted() const { return kind == Kind::Permute || kind == Kind::SendRecv; }

  /// The most specific step that leads from one to the other, if any does.
  static std::optional<Step> between(const Sharding& from, const Sharding& to);
};

/// `Step::between`, worked out once.
const std::optional<Step>& stepBetween(const Interned& from, const Interned& to);

/// Whether ranks can turn what they hold of one reduction into the other's, each on its own.
bool isConvertible(nn::Reduction from, nn::Reduction to);

}  // namespace meshwright::dist
