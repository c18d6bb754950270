// Judges the parameters that an optimized file still lacks after recovery.
#pragma once

#include "frontend/onnx/recovery/editor.h"
#include "frontend/onnx/recovery/readings.h"

namespace meshwright::onnx_import {

/// Each is lost, or else is taken to be unused or tied, with a doubt. `hasMerged` says that
/// something of unknown origin was merged, which any of them might be.
void findMissingParameters(Editor& editor, const Calls& calls, bool hasMerged);

}  // namespace meshwright::onnx_import
