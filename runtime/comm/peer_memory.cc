#include "runtime/comm/peer_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/io/file.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kPurpose = "looking for shared memory";

// What a process tells the others.
struct Card {
  uint64_t numbering = 0;
  pid_t process = 0;
  int region = -1;  // The first process's descriptor.
  // A peer that finds `token` there has reached the right process.
  std::byte* tokenAddress = nullptr;
  uint64_t token = 0;

  bool isBeside(const Card& other) const { return numbering != 0 && numbering == other.numbering; }
};

void describeThisProcess(Card& card) {
  const char* setting = std::getenv("MESHWRIGHT_SHARED_MEMORY");
  if (setting != nullptr && std::string_view(setting) == "0") return;
  card.numbering = processNumbering();
  card.process = getpid();
  std::random_device random;
  card.token = (uint64_t{random()} << 32) | random();
  card.tokenAddress = reinterpret_cast<std::byte*>(&card.token);
}

int createRegion() {
  // Going past the limit on a file's size would raise a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < PeerMemory::kRegionBytes) return -1;
  const int file = memfd_create("meshwright", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, PeerMemory::kRegionBytes) == 0) return file;
  close(file);
  return -1;
}

absl::StatusOr<std::vector<Card>> exchangeCards(ProcessGroup& processes, const Card& own) {
  MW_ASSIGN_OR_RETURN(
      const std::vector<std::string> texts,
      processes.gather(std::string(asText(std::as_bytes(std::span(&own, 1)))), kPurpose));
  MW_ASSIGN_OR_RETURN(const std::string all, processes.share(absl::StrJoin(texts, ""), kPurpose));
  std::vector<Card> cards(processes.size());
  all.copy(reinterpret_cast<char*>(cards.data()), cards.size() * sizeof(Card));
  return cards;
}

using Transmit = decltype(&process_vm_readv);

bool transmit(Transmit call, pid_t process, const std::byte* theirs, const std::byte* own,
              size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const iovec local{const_cast<std::byte*>(own + done), bytes - done};
    const iovec remote{const_cast<std::byte*>(theirs + done), bytes - done};
    const ssize_t moved = call(process, &local, 1, &remote, 1, 0);
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PeerMemory>> PeerMemory::open(ProcessGroup& processes) {
  Card own;
  describeThisProcess(own);
  int file = own.region = processes.isFirst() ? createRegion() : -1;
  const absl::Cleanup closeFile = [&] {
    if (file >= 0) close(file);
  };
  MW_ASSIGN_OR_RETURN(const std::vector<Card> cards, exchangeCards(processes, own));
  const auto isHere = [&](const Card& card) { return card.isBeside(own); };
  if (cards[0].region < 0 || !std::ranges::all_of(cards, isHere)) return nullptr;

  std::unique_ptr<PeerMemory> memory(new PeerMemory);
  bool works = true;
  for (int rank = 0; const Card& card : cards) {
    memory->processes_.push_back(card.process);
    uint64_t found = 0;
    auto* bytes = reinterpret_cast<std::byte*>(&found);
    works = works && memory->read(rank, card.tokenAddress, bytes, sizeof found) &&
            found == card.token && memory->write(rank, card.tokenAddress, bytes, sizeof found);
    ++rank;
  }
  // /proc may be that of another namespace, where the number is another process's.
  std::error_code error;
  works = works && std::filesystem::read_symlink("/proc/self", error) == absl::StrCat(own.process);
  if (works && !processes.isFirst()) {
    const std::string path = absl::StrCat("/proc/", cards[0].process, "/fd/", cards[0].region);
    file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  }
  works = works && file >= 0 && memory->map(file);
  const absl::Status refusal = works ? absl::OkStatus() : absl::UnavailableError("not allowed");
  if (processes.agree(refusal, kPurpose).ok()) return memory;
  MW_RETURN_IF_ERROR(processes.poll());
  return nullptr;
}

bool PeerMemory::map(int file) {
  void* mapping = mmap(nullptr, kRegionBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping != MAP_FAILED) region_ = static_cast<std::byte*>(mapping);
  return region_ != nullptr;
}

PeerMemory::~PeerMemory() {
  if (region_ != nullptr) munmap(region_, kRegionBytes);
}

bool PeerMemory::read(int rank, const std::byte* theirs, std::byte* own, size_t bytes) const {
  return transmit(process_vm_readv, processes_[rank], theirs, own, bytes);
}

bool PeerMemory::write(int rank, std::byte* theirs, const std::byte* own, size_t bytes) const {
  return transmit(process_vm_writev, processes_[rank], theirs, own, bytes);
}

}  // namespace meshwright
