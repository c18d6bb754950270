// How many elements one step of a reshard moves.
#pragma once

#include "dialects/dist/step.h"

namespace meshwright {

struct Traffic {
  double busiest = 0;  // The most that any rank sends, or receives.
  double total = 0;
};

/// Takes time in proportion to the ranks at most.
Traffic trafficOf(const dist::Step& step, const dist::Sharding& from, const dist::Sharding& to);

/// Whether all tiles have one size.
bool isEven(const dist::Sharding& sharding);

}  // namespace meshwright
