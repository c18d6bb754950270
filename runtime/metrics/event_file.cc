#include "runtime/metrics/event_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <chrono>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "google/protobuf/io/coded_stream.h"
#include "runtime/io/checksums.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

// The keys of the few fields that are written, each its number and its wire type.
constexpr char kWallTime = (1 << 3) | 1;  // In an Event, as are the next four.
constexpr char kStep = (2 << 3) | 0;
constexpr char kFileVersion = (3 << 3) | 2;
constexpr char kSummary = (5 << 3) | 2;
constexpr char kSessionLog = (7 << 3) | 2;
constexpr char kStatus = (1 << 3) | 0;  // In a SessionLog.
constexpr char kValue = (1 << 3) | 2;   // In a Summary.
constexpr char kTag = (1 << 3) | 2;     // In a Summary.Value, as is the next.
constexpr char kSimpleValue = (2 << 3) | 5;

constexpr char kStatusStart = 1;

template <typename T>
void appendFixed(std::string& bytes, T number) {
  bytes += asText(std::as_bytes(std::span(&number, 1)));
}

void appendVarint(std::string& bytes, uint64_t number) {
  std::array<uint8_t, 10> digits{};
  const uint8_t* end =
      google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, digits.data());
  bytes.append(reinterpret_cast<const char*>(digits.data()), end - digits.data());
}

void appendField(std::string& bytes, char key, std::string_view contents) {
  bytes += key;
  appendVarint(bytes, contents.size());
  bytes += contents;
}

uint32_t maskedChecksum(std::string_view bytes) {
  constexpr uint32_t kMask = 0xa282ead8;
  return std::rotr(checksum(bytes), 15) + kMask;
}

double secondsSinceEpoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

absl::Status EventFile::checkDestination(const std::string& folder) {
  std::error_code error;
  fs::path existing = fs::absolute(folder, error);
  while (!fs::exists(existing, error) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  if (!fs::is_directory(existing, error)) {
    return invalidInput("'", existing.string(),
                        "' is not a folder; name one for TensorBoard's files");
  }
  if (access(existing.c_str(), W_OK | X_OK) != 0) return fileError("write", folder);
  return absl::OkStatus();
}

absl::StatusOr<EventFile> EventFile::create(const std::string& folder, int64_t firstStep) {
  MW_RETURN_IF_ERROR(checkDestination(folder));
  std::error_code error;
  fs::create_directories(folder, error);
  EventFile events;
  // TensorBoard reads a folder's files in the order of their names.
  events.path_ = fs::path(folder) / absl::StrFormat("events.out.tfevents.%.6f.meshwright.%d",
                                                    secondsSinceEpoch(), getpid());
  events.file_ =
      FileDescriptor(open(events.path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!events.file_.isOpen()) return fileError("write", events.path_);

  events.beginEvent(0);
  appendField(events.event_, kFileVersion, "brain.Event:2");
  events.endEvent();
  events.beginEvent(firstStep);
  appendField(events.event_, kSessionLog, std::string{kStatus, kStatusStart});
  events.endEvent();
  MW_RETURN_IF_ERROR(events.flush());
  return events;
}

void EventFile::beginEvent(int64_t step) {
  event_ = kWallTime;
  appendFixed(event_, secondsSinceEpoch());
  event_ += kStep;
  appendVarint(event_, step);
}

void EventFile::endEvent() {
  const size_t start = unwritten_.size();
  appendFixed<uint64_t>(unwritten_, event_.size());
  appendFixed(unwritten_, maskedChecksum(std::string_view(unwritten_).substr(start)));
  unwritten_ += event_;
  appendFixed(unwritten_, maskedChecksum(event_));
}

void EventFile::add(int64_t step, std::span<const Metric> scalars) {
  summary_.clear();
  for (const Metric& scalar : scalars) {
    value_.clear();
    appendField(value_, kTag, scalar.name);
    value_ += kSimpleValue;
    appendFixed(value_, static_cast<float>(scalar.value));
    appendField(summary_, kValue, value_);
  }
  beginEvent(step);
  appendField(event_, kSummary, summary_);
  endEvent();
}

absl::Status EventFile::flush() {
  const absl::Status status = file_.write(asBytes(unwritten_), path_);
  unwritten_.clear();
  return status;
}

}  // namespace meshwright
