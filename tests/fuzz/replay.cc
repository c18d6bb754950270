// Gives a reader some files and seeded mutations of them, without libFuzzer or sanitizers.
#include <iostream>
#include <random>
#include <string>

#include "absl/strings/numbers.h"
#include "runtime/io/file.h"
#include "tests/fuzz/reader.h"

namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  if (bytes.empty()) return bytes;
  const size_t at = random() % bytes.size();
  switch (random() % 4) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.erase(at, 1 + (random() % 8));
    case 2:
      return bytes.replace(at, 4, random() % 2 == 0 ? "\xff\xff\xff\x7f" : "9999");
    default:
      bytes[at] = static_cast<char>(random());
      return bytes;
  }
}

}  // namespace

int main(int count, char** arguments) {
  int mutations = 0;
  if (count < 3 || !absl::SimpleAtoi(arguments[1], &mutations)) {
    std::cerr << "usage: " << arguments[0] << " MUTATIONS FILE...\n";
    return 2;
  }
  for (const char* path : std::span(arguments + 2, count - 2)) {
    const absl::StatusOr<std::string> bytes = meshwright::readFile(path);
    if (!bytes.ok()) {
      std::cerr << bytes.status().message() << "\n";
      return 1;
    }
    const bool accepted = meshwright::fuzz::readInput(meshwright::asBytes(*bytes));
    std::mt19937 random(bytes->size());
    int refused = 0;
    for (int i = 0; i < mutations; ++i) {
      if (!meshwright::fuzz::readInput(meshwright::asBytes(mutated(*bytes, random)))) ++refused;
    }
    std::cout << (accepted ? "accepted " : "refused ") << refused << " " << path << "\n";
  }
  return 0;
}
