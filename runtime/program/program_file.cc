#include "runtime/program/program_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kMagic = "MESHWRIGHT\r\n";
constexpr uint64_t kWeightsAlignment = 8;

struct FileHeader {
  std::array<char, kMagic.size()> magic;
  uint32_t version;
  uint64_t programBytes;
  uint64_t weightsBytes;
  uint32_t programChecksum;
  uint32_t weightsChecksum;
};
static_assert(sizeof(FileHeader) == 40);

uint64_t paddingAfter(uint64_t programBytes) { return -programBytes % kWeightsAlignment; }

uint32_t checksum(std::string_view bytes, uint32_t before = 0) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t(before), bytes));
}

absl::Status damaged(const std::string& path, std::string_view how) {
  return absl::DataLossError(
      absl::StrCat("the program '", path, "' is ", how, "; compile or copy it again"));
}

absl::StatusOr<FileHeader> readHeader(const std::string& path, std::string_view file) {
  if (file.empty() || !kMagic.starts_with(file.substr(0, kMagic.size()))) {
    return invalidInput("'", path, "' is not a Meshwright program; make one with ",
                        "`dist-compile MODEL -o PROGRAM`");
  }
  FileHeader header{};
  if (file.size() < sizeof header) return damaged(path, "truncated inside its header");
  std::memcpy(&header, file.data(), sizeof header);
  if (header.version == 0) return damaged(path, "corrupt: its format version is 0");
  if (header.version > kProgramFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the program '", path, "' has format version ", header.version,
                     ", and this runtime reads up to ", kProgramFormatVersion,
                     "; upgrade Meshwright, or compile the model again with this version"));
  }
  const uint64_t expected =
      sizeof header + header.programBytes + paddingAfter(header.programBytes) + header.weightsBytes;
  if (std::max({header.programBytes, header.weightsBytes, expected}) > file.size()) {
    return damaged(path, absl::StrCat("truncated: it has ", file.size(), " bytes of ", expected));
  }
  if (expected < file.size()) {
    return damaged(path, absl::StrCat("corrupt: it has ", file.size(), " bytes, not ", expected));
  }
  return header;
}

}  // namespace

absl::Status writeProgramFile(const std::string& path, const program::Program& program,
                              const TensorSet& weights) {
  std::string encoded;
  if (!program.SerializeToString(&encoded)) {
    return invalidInput("cannot write '", path, "': the program has ",
                        formatBytes(program.ByteSizeLong()),
                        " of code and constants, and the limit is 2 GiB");
  }
  MW_ASSIGN_OR_RETURN(const SafetensorsHeader weightsHeader, encodeSafetensorsHeader(weights));
  FileHeader header{.version = kProgramFormatVersion,
                    .programBytes = encoded.size(),
                    .weightsBytes = weightsHeader.bytes.size(),
                    .programChecksum = checksum(encoded),
                    .weightsChecksum = checksum(weightsHeader.bytes)};
  std::ranges::copy(kMagic, header.magic.begin());
  for (const std::string& name : weightsHeader.order) {
    const std::string_view data = asText(weights.at(name).data);
    header.weightsBytes += data.size();
    header.weightsChecksum = checksum(data, header.weightsChecksum);
  }
  encoded.append(paddingAfter(encoded.size()), '\0');

  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(std::as_bytes(std::span(&header, 1))));
  MW_RETURN_IF_ERROR(file.write(encoded));
  MW_RETURN_IF_ERROR(appendSafetensors(file, weightsHeader, weights));
  return file.commit();
}

absl::StatusOr<ProgramFile> readProgramFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  const std::string_view contents = asText(file->bytes());
  MW_ASSIGN_OR_RETURN(const FileHeader header, readHeader(path, contents));

  ProgramFile result;
  const std::string_view encoded = contents.substr(sizeof header, header.programBytes);
  if (checksum(encoded) != header.programChecksum || !result.program.ParseFromString(encoded)) {
    return damaged(path, "corrupt: its code does not match its checksum");
  }
  const auto weights = file->bytes().last(header.weightsBytes);
  if (checksum(asText(weights)) != header.weightsChecksum) {
    return damaged(path, "corrupt: its weights do not match their checksum");
  }
  auto tensors = parseSafetensors(weights, file);
  if (!tensors.ok()) {
    return damaged(path, absl::StrCat("corrupt in its weights: ", tensors.status().message()));
  }
  result.weights = *std::move(tensors);
  return result;
}

}  // namespace meshwright
