// Values as JSON text, for writers that stream.
#pragma once

#include <string>
#include <string_view>

namespace meshwright {

// `text` is UTF-8.
std::string jsonString(std::string_view text);

// Reads back as the same double. NaN and Infinity are spelled as Python's json module wants them.
void appendJsonNumber(std::string& text, double value);

}  // namespace meshwright
