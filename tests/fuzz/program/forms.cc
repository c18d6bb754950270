#include "tests/fuzz/program/forms.h"

#include <google/protobuf/text_format.h>

#include <cstdlib>
#include <cstring>

#include "absl/log/globals.h"
#include "runtime/debug/probes.h"
#include "runtime/io/checksums.h"
#include "runtime/io/file.h"
#include "runtime/program/attachments.h"

namespace meshwright::fuzz {
namespace {

// By the layout in docs/formats.md.
std::string withItsChecksums(std::string_view file) {
  constexpr size_t kHeaderBytes = 40;
  std::string mended(file);
  if (file.size() < kHeaderBytes) return mended;
  uint64_t programBytes = 0;
  uint64_t weightsBytes = 0;
  std::memcpy(&programBytes, &file[16], sizeof programBytes);
  std::memcpy(&weightsBytes, &file[24], sizeof weightsBytes);
  if (programBytes > file.size() || weightsBytes > file.size()) return mended;
  const auto put = [&](size_t offset, std::string_view summed) {
    const uint32_t sum = checksum(summed);
    if (offset + sizeof sum <= file.size()) std::memcpy(&mended[offset], &sum, sizeof sum);
  };
  put(32, file.substr(kHeaderBytes, programBytes));
  const size_t weights = std::min(kHeaderBytes + ((programBytes + 7) / 8 * 8), file.size());
  const bool isVersion1 = file[12] == 1;
  put(isVersion1 ? 36 : weights + weightsBytes, file.substr(weights, weightsBytes));
  return mended;
}

std::optional<program::Program> readWholeFile(std::string_view bytes) {
  const std::string path = "program";
  if (!openForWriting(path).value().write(asBytes(withItsChecksums(bytes)), path).ok())
    std::abort();
  const absl::StatusOr<ProgramFile> file = readProgramFile(path);
  if (!file.ok() || !file->checksums->verifyAll().ok()) return std::nullopt;
  for (std::string_view name : {kModelAttachment, kPlanAttachment, kProbesAttachment}) {
    const absl::StatusOr<std::string> text = readAttachment(*file, name);
    if (text.ok() && name == kProbesAttachment) parseProbes(*text).IgnoreError();
  }
  return file->program;
}

}  // namespace

bool isProgramFile(std::string_view bytes) { return bytes.starts_with("MESHWRIGHT"); }

std::optional<program::Program> decodeProgram(std::string_view bytes) {
  // Protobuf would log each text that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  if (isProgramFile(bytes)) return readWholeFile(bytes);
  program::Program program;
  const bool isParsed = bytes.starts_with("# ")
                            ? google::protobuf::TextFormat::ParseFromString(bytes, &program)
                            : program.ParseFromString(bytes);
  if (!isParsed) return std::nullopt;
  return program;
}

}  // namespace meshwright::fuzz
