// The files of page/, joined at build time.
#pragma once

#include <string_view>

namespace meshwright::html {

/// The report's data, as JSON, goes between the two.
extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace meshwright::html
