// Keeps a name from a stranger's file from commanding the terminal that shows it.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace meshwright {

// Spells out each control character but a line's end and a tab: "\x1b".
inline std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if ((code < ' ' && letter != '\n' && letter != '\t') || code == 0x7f) {
      absl::StrAppend(&shown, "\\x", absl::Hex(code, absl::kZeroPad2));
    } else {
      shown += letter;
    }
  }
  return shown;
}

}  // namespace meshwright
