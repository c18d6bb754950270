// What the compiler's readers share. It has no MLIR in its interface, so that they compile quickly.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace meshwright::fuzz {

// Stands between the files of an input that has several.
inline constexpr std::string_view kNextFile = "\n=== next file ===\n";

std::vector<std::string_view> filesIn(std::string_view input);
void writeScratchFile(const std::string& path, std::string_view bytes);

// Whether the model is accepted. It must then print as text that parses and verifies.
bool importsAndVerifies(const std::string& path, std::string_view planText = "");

// Whether the plan is accepted for a model in MLIR. A small plan goes on to be partitioned.
bool appliesPlan(std::string_view planText, const std::string& modelText,
                 const std::string& clusterPath);

// The same for any text as the model, with an empty plan.
bool readsModelText(std::string_view text);

}  // namespace meshwright::fuzz
