#include "runtime/support/json_text.h"

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"

namespace meshwright {

std::string jsonString(std::string_view text) {
  std::string quoted = "\"";
  for (char letter : text) {
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ') {
      absl::StrAppendFormat(&quoted, "\\u%04x", letter);
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

void appendJsonNumber(std::string& text, double value) {
  if (std::isnan(value)) {
    text += "NaN";
  } else if (std::isinf(value)) {
    text += value > 0 ? "Infinity" : "-Infinity";
  } else {
    std::array<char, 32> buffer;
    char* const first = buffer.data();
    const std::string_view digits(first, std::to_chars(first, first + buffer.size(), value).ptr);
    text += digits;
    // A reader with an integer type would otherwise see one.
    if (digits.find_first_of(".e") == std::string_view::npos) text += ".0";
  }
}

}  // namespace meshwright
