// Keeps this machine's calibration in a file.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <thread>

#include "absl/strings/str_split.h"
#include "frontend/calibration/calibrate.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "llvm/Support/xxhash.h"
#include "passes/planner/cluster/description.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright::planner {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kDisturbed = "# The machine was busy, so this is measured again soon.\n";
constexpr auto kLifeOfDisturbed = 10min;
constexpr auto kLife = 30 * 24h;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Differs for another processor, another number of cores, and another build of this code.
std::string fileName() {
  std::string key = absl::StrCat(MESHWRIGHT_VERSION, " ", usableCores(), " ",
                                 variable("MESHWRIGHT_MAX_ISA"), "\n");
  const std::string processors = readFile("/proc/cpuinfo").value_or("");
  for (const std::string_view line :
       absl::StrSplit(std::string_view(processors).substr(0, processors.find("\n\n")), '\n')) {
    for (const char* field : {"model", "flags", "cache size", "Features", "CPU part"}) {
      if (line.starts_with(field)) absl::StrAppend(&key, line, "\n");
    }
  }
  // The Python package is a library. For a tool, the loader knows only the name that was typed.
  Dl_info holder{};
  dladdr(reinterpret_cast<const void*>(&fileName), &holder);
  const bool isLibrary =
      holder.dli_fname != nullptr && fs::path(holder.dli_fname).extension() == ".so";
  if (struct stat file{}; stat(isLibrary ? holder.dli_fname : "/proc/self/exe", &file) == 0) {
    absl::StrAppend(&key, file.st_size, " ", file.st_mtim.tv_sec, " ", file.st_mtim.tv_nsec);
  }
  return absl::StrCat(absl::Hex(llvm::xxh3_64bits(key), absl::kZeroPad16), ".txtpb");
}

/// The first of the usual places that this user owns and can write.
std::optional<fs::path> cacheFolder() {
  std::vector<fs::path> folders;
  const auto consider = [&](const std::string& base, const std::string& rest) {
    if (!base.empty()) folders.push_back(fs::path(base) / rest);
  };
  consider(variable("MESHWRIGHT_CACHE"), "calibrations");
  consider(variable("XDG_CACHE_HOME"), "meshwright/calibrations");
  consider(variable("HOME"), ".cache/meshwright/calibrations");
  std::error_code ignored;
  consider(fs::temp_directory_path(ignored), absl::StrCat("meshwright-calibrations-", geteuid()));
  for (const fs::path& folder : folders) {
    if (fs::create_directories(folder, ignored))
      fs::permissions(folder, fs::perms::owner_all, ignored);
    struct stat status{};
    if (lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
        status.st_uid == geteuid() && access(folder.c_str(), W_OK) == 0) {
      return folder;
    }
  }
  return std::nullopt;
}

/// Held until it is closed. A holder that has been stopped is not awaited for ever.
FileDescriptor lock(const fs::path& folder) {
  FileDescriptor file(open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const auto end = std::chrono::steady_clock::now() + 30s;
  while (file.isOpen() && flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(50ms);
  }
  return file;
}

fs::file_time_type::duration ageOf(const fs::path& path) {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return error ? fs::file_time_type::duration::max() : fs::file_time_type::clock::now() - written;
}

plan::Cluster withMemory(plan::Cluster cluster) {
  const auto installed = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const auto bytes =
      static_cast<double>(std::min(installed, availableMemory().value_or(installed)));
  cluster.mutable_device()->set_memory_gib(bytes / (1 << 30) / cluster.devices_per_node());
  return cluster;
}

/// Nothing if the file is missing, old or damaged.
std::optional<plan::Cluster> load(const fs::path& path) {
  struct Silence final : google::protobuf::io::ErrorCollector {
    void RecordError(int, int, absl::string_view) override {}
  } silence;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&silence);
  const std::string text = readFile(path).value_or("");
  plan::Cluster cluster;
  if (ageOf(path) > (text.starts_with(kDisturbed) ? kLifeOfDisturbed : kLife) ||
      !parser.ParseFromString(text, &cluster) || findFault(withMemory(cluster)) ||
      cluster.cpu().table().empty()) {
    return std::nullopt;
  }
  return cluster;
}

/// A failure only means measuring again next time.
void store(const fs::path& path, const Calibration& calibration) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path(), ignored)) {
    if (entry.path().extension() == ".txtpb" && ageOf(entry) > kLife) fs::remove(entry, ignored);
  }
  std::ignore = writeFileAtomically(path, absl::StrCat(calibration.wasDisturbed ? kDisturbed : "",
                                                       clusterText(calibration.cluster)));
}

absl::StatusOr<plan::Cluster> loadOrCalibrate(bool anew) {
  const std::optional<fs::path> folder = cacheFolder();
  const fs::path path = folder.value_or("") / fileName();
  const auto stored = [&] { return folder && !anew ? load(path) : std::nullopt; };
  if (auto cluster = stored()) return *cluster;
  // Two that measured at once would disturb each other.
  const FileDescriptor held = folder ? lock(*folder) : FileDescriptor();
  if (auto cluster = stored()) return *cluster;
  MW_ASSIGN_OR_RETURN(const Calibration calibration, calibrate());
  if (calibration.wasDisturbed) {
    std::fputs(
        "note: this machine was busy while it was measured, so predictions and `auto` may "
        "be off; run dist-compile --calibrate when it is idle\n",
        stderr);
  }
  if (folder) store(path, calibration);
  return calibration.cluster;
}

}  // namespace

absl::StatusOr<plan::Cluster> localCluster(bool anew) {
  static std::mutex mutex;
  static std::optional<plan::Cluster> known;
  const std::lock_guard guard(mutex);
  if (anew || !known) {
    MW_ASSIGN_OR_RETURN(known, loadOrCalibrate(anew));
  }
  return withMemory(*known);
}

}  // namespace meshwright::planner
