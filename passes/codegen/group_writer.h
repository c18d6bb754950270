// Translates the ranks that an `exec.start` names into the runtime's schema.
#pragma once

#include "dialects/exec/ops.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

program::GroupSet groupsInRows(DenseIntElementsAttr rows);

/// The smallest groups that no piece leaves, each with its pieces.
program::GroupSet groupsConnectedBy(DenseIntElementsAttr pieces);

}  // namespace meshwright
