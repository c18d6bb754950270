// How many bytes of a task's own values are still needed at each of its instructions.
#pragma once

#include "frontend/html_report/page_data.h"

namespace meshwright::html {

/// An entry for each instruction of the task. Its own values lie in the arena from `start` on.
Shape liveTemporaries(const ClassView& view, int task, uint64_t start);

}  // namespace meshwright::html
