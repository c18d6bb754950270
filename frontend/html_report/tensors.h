// How the program's tensors and the model's activations lie on their meshes.
#pragma once

#include "frontend/activations.h"
#include "frontend/html_report/page_data.h"

namespace meshwright::html {

/// Adds `mesh`, `meshes`, `layouts`, `partitions` and `tensors`. The page works out each rank's
/// indices from them, so their size hardly follows the number of ranks.
void addTensors(json::Object& data, ModuleOp lowered, const program::Program& program,
                ArrayRef<Activation> activations);

}  // namespace meshwright::html
