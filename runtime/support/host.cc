#include "runtime/support/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"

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

std::optional<uint64_t> numberAfter(const std::vector<std::string>& words, std::string_view label) {
  return numberAt(words, std::ranges::find(words, label) - words.begin() + 1);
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

// Cached files are not counted as used, since they make way.
std::optional<uint64_t> roomInControlGroup(const fs::path& group) {
  auto limit = numberAt(wordsOf(group / "memory.max"), 0);
  const bool unified = limit.has_value();
  if (!unified) limit = numberAt(wordsOf(group / "memory.limit_in_bytes"), 0);
  if (!limit) return std::nullopt;
  const std::vector<std::string> usage = wordsOf(group / "memory.stat");
  const uint64_t used = numberAfter(usage, unified ? "anon" : "total_rss").value_or(0) +
                        numberAfter(usage, unified ? "shmem" : "total_shmem").value_or(0);
  return *limit - std::min(*limit, used);
}

void addProcessLimits(const fs::path& root, std::vector<MemoryPool>& pools) {
  const auto add = [&](auto resource, std::string_view usageLabel, const char* where) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    const uint64_t used =
        numberAfter(wordsOf(root / "proc/self/status"), usageLabel).value_or(0) * 1024;
    pools.push_back({where, "", limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, used)});
  };
  add(RLIMIT_AS, "VmSize:", "under ulimit -v");
  add(RLIMIT_DATA, "VmData:", "under ulimit -d");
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

std::vector<MemoryPool> memoryPools(const fs::path& root) {
  // Clones of a virtual machine may have one boot id, and different machines one name.
  std::string machine;
  for (const char* file : {"proc/sys/kernel/hostname", "proc/sys/kernel/random/boot_id"}) {
    for (const std::string& word : wordsOf(root / file)) absl::StrAppend(&machine, word, " ");
  }
  std::vector<MemoryPool> pools;
  const std::vector<std::string> words = wordsOf(root / "proc/meminfo");
  if (const auto memory = numberAfter(words, "MemAvailable:")) {
    pools.push_back({"on this machine", machine,
                     (*memory + numberAfter(words, "SwapFree:").value_or(0)) * 1024});
  }
  for (const fs::path& group : controlGroups(root, "memory")) {
    const std::optional<uint64_t> room = roomInControlGroup(group);
    struct stat folder{};
    if (!room || stat(group.c_str(), &folder) != 0) continue;
    // Each container calls its own group the root, so the path would not tell them apart.
    pools.push_back({absl::StrCat("in the control group '", group.string(), "'"),
                     absl::StrCat(machine, folder.st_ino), *room});
  }
  addProcessLimits(root, pools);
  return pools;
}

std::optional<uint64_t> availableMemory(const fs::path& root) {
  const std::vector<MemoryPool> pools = memoryPools(root);
  if (pools.empty()) return std::nullopt;
  return std::ranges::min(pools, {}, &MemoryPool::available).available;
}

absl::Status checkMemoryFor(std::string_view subject, uint64_t bytes, std::string_view remedy) {
  // Looking costs a dozen small files, whose own reading must not look.
  constexpr uint64_t kLeastChecked = 32 << 20;
  if (bytes < kLeastChecked) return absl::OkStatus();
  const std::vector<MemoryPool> pools = memoryPools();
  const auto least = std::ranges::min_element(pools, {}, &MemoryPool::available);
  if (least == pools.end() || bytes <= least->available) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(subject, " needs ", formatBytes(bytes), " of memory, and ",
                   formatBytes(least->available), " is available ", least->where, "; ", remedy));
}

}  // namespace meshwright
