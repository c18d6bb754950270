// Parts of a plan that the IR carries as protobuf text.
#pragma once

#include <optional>
#include <string>

#include "google/protobuf/message.h"
#include "llvm/ADT/StringRef.h"

namespace meshwright {

/// A fact in the location of an op that a plan adds: the field that asks for it. A program names
/// that and not the line, so that equal plans give equal programs.
inline constexpr llvm::StringLiteral kPlanFieldFact = "plan field";

/// Gives the first error, if there is one.
std::optional<std::string> parseSettings(llvm::StringRef text, google::protobuf::Message& settings);

/// On one line.
std::string settingsText(const google::protobuf::Message& settings);

}  // namespace meshwright
