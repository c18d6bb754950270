// The interfaces through which nn ops describe themselves. base.td documents them.
#pragma once

#include <cmath>

#include "dialects/nn/builder.h"
#include "dialects/nn/factor_rule.h"
#include "dialects/nn/lowering/element_emitter.h"
#include "dialects/nn/piece.h"

#include "dialects/nn/interfaces.h.inc"
