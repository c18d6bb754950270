// What a rank's arena holds, over a step.
#pragma once

#include "frontend/html_report/page_data.h"

namespace meshwright::html {

/// `weights`, `optimizer` and `other` are bytes that stay. `curve` has four numbers for each of
/// some moments: the share of the step that has passed, in millionths, and from then on the bytes
/// that tasks share, those of micro-batches in flight, and those of the running task.
///
/// `step` is the predicted seconds. Without a prediction, every call takes the same time.
json::Object describeMemory(const ClassView& view, double step);

}  // namespace meshwright::html
