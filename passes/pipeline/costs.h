// Rough costs of ops whose values have shardings, for the rank that has the most.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

int64_t localBytes(Value value);
double secondsFor(Operation* op);
double secondsToSend(int64_t bytes);

}  // namespace meshwright
