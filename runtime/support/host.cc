#include "runtime/support/host.h"

#include <sched.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/io/file.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> wordsOf(const fs::path& file) {
  return absl::StrSplit(readFile(file).value_or(""), absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
}

// Nothing for "max" and "-1", which mean that there is no limit.
std::optional<uint64_t> numberAt(const std::vector<std::string>& words, size_t index) {
  uint64_t number = 0;
  if (index >= words.size() || !absl::SimpleAtoi(words[index], &number)) return std::nullopt;
  return number;
}

// The folders of this process's control groups and of their ancestors, in versions 1 and 2.
std::vector<fs::path> controlGroups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  const std::string table = readFile(root / "proc/self/cgroup").value_or("");
  for (std::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / fields[1]);
    for (const fs::path& name : fs::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace

int usableCores(const fs::path& root) {
  cpu_set_t mask;
  uint64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                       ? CPU_COUNT(&mask)
                       : std::thread::hardware_concurrency();
  for (const fs::path& group : controlGroups(root, "cpu")) {
    const std::vector<std::string> both = wordsOf(group / "cpu.max");
    const bool unified = !both.empty();
    const auto quota = numberAt(unified ? both : wordsOf(group / "cpu.cfs_quota_us"), 0);
    const auto period =
        unified ? numberAt(both, 1) : numberAt(wordsOf(group / "cpu.cfs_period_us"), 0);
    if (quota && period > 0) cores = std::min(cores, *quota / *period);
  }
  return std::max(1, static_cast<int>(cores));
}

std::optional<uint64_t> availableMemory(const fs::path& root) {
  const std::vector<std::string> words = wordsOf(root / "proc/meminfo");
  const auto kibibytes = [&](std::string_view label) {
    return numberAt(words, std::ranges::find(words, label) - words.begin() + 1);
  };
  const auto memory = kibibytes("MemAvailable:");
  if (!memory) return std::nullopt;
  uint64_t bytes = (*memory + kibibytes("SwapFree:").value_or(0)) * 1024;
  for (const fs::path& group : controlGroups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      bytes = std::min(bytes, numberAt(wordsOf(group / file), 0).value_or(bytes));
    }
  }
  return bytes;
}

}  // namespace meshwright
