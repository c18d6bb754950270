// Parts of a plan that the IR carries as protobuf text.
#pragma once

#include <optional>
#include <string>

#include "google/protobuf/message.h"
#include "llvm/ADT/StringRef.h"

namespace meshwright {

/// Gives the first error, if there is one.
std::optional<std::string> parseSettings(llvm::StringRef text, google::protobuf::Message& settings);

/// On one line.
std::string settingsText(const google::protobuf::Message& settings);

}  // namespace meshwright
