// A class's calls, and when the simulator expects them and their instructions to run.
#pragma once

#include "frontend/html_report/page_data.h"

namespace meshwright::html {

/// Adds `tasks` and `calls`, by which the page finds steps in a trace, and `spans`: six numbers for
/// each, which are its kind, name, location, micro-batch, beginning and duration.
void addTimeline(json::Object& entry, const ClassView& view, Texts& texts);

}  // namespace meshwright::html
