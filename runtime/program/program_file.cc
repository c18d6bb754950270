#include "runtime/program/program_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/io/checksums.h"
#include "runtime/io/file.h"
#include "runtime/io/file_kind.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/io/safetensors.h"
#include "runtime/support/errors.h"
#include "runtime/support/limits.h"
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
  uint32_t weightsChecksum;  // In version 1. Later ones have 0, and a table after the weights.
};
static_assert(sizeof(FileHeader) == 40);

uint64_t paddingAfter(uint64_t programBytes) { return -programBytes % kWeightsAlignment; }

uint64_t weightsOffset(const FileHeader& header) {
  return sizeof header + header.programBytes + paddingAfter(header.programBytes);
}

uint64_t tableBytes(const FileHeader& header) {
  if (header.version == 1) return 0;
  return blockCount(header.weightsBytes, kChecksumBlockBytes) * sizeof(uint32_t);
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
  if (header.version > 1 && header.weightsChecksum != 0) return damaged(path, "corrupt");
  if (header.programBytes > kMostProgramMessageBytes) {
    return damaged(path, absl::StrCat("corrupt: it claims ", formatBytes(header.programBytes),
                                      " of code and constants, and the limit is 2 GiB"));
  }
  const uint64_t expected = weightsOffset(header) + header.weightsBytes + tableBytes(header);
  if (std::max(header.weightsBytes, expected) > file.size()) {
    return damaged(path, absl::StrCat("truncated: it has ", file.size(), " bytes of ", expected));
  }
  if (expected < file.size()) {
    return damaged(path, absl::StrCat("corrupt: it has ", file.size(), " bytes, not ", expected));
  }
  return header;
}

std::shared_ptr<const CheckedBytes> weightChecksums(const std::string& path,
                                                    const FileHeader& header,
                                                    std::span<const std::byte> file) {
  const auto weights = file.subspan(weightsOffset(header), header.weightsBytes);
  absl::Status damage = damaged(path, "corrupt: its weights do not match their checksum");
  if (header.version == 1) {
    return std::make_shared<CheckedBytes>(weights, weights.size() + 1,
                                          std::vector{header.weightsChecksum}, std::move(damage));
  }
  std::vector<uint32_t> table(tableBytes(header) / sizeof(uint32_t));
  std::ranges::copy(file.last(tableBytes(header)), reinterpret_cast<std::byte*>(table.data()));
  return std::make_shared<CheckedBytes>(weights, kChecksumBlockBytes, std::move(table),
                                        std::move(damage));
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
                    .programChecksum = checksum(encoded)};
  std::ranges::copy(kMagic, header.magic.begin());
  BlockSummer summer;
  summer.add(asBytes(weightsHeader.bytes));
  for (const std::string& name : weightsHeader.order) {
    const std::span<const std::byte> data = weights.at(name).data;
    header.weightsBytes += data.size();
    PageTrail().inChunks(data, [&](std::span<const std::byte> chunk) { summer.add(chunk); });
  }
  encoded.append(paddingAfter(encoded.size()), '\0');

  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(path));
  MW_RETURN_IF_ERROR(file.write(std::as_bytes(std::span(&header, 1))));
  MW_RETURN_IF_ERROR(file.write(encoded));
  MW_RETURN_IF_ERROR(appendSafetensors(file, weightsHeader, weights));
  MW_RETURN_IF_ERROR(file.write(std::as_bytes(std::span(summer.checksums()))));
  return file.commit();
}

absl::StatusOr<ProgramFile> readProgramFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  const std::string_view contents = asText(file->bytes());
  MW_ASSIGN_OR_RETURN(const FileHeader header, readHeader(path, contents));

  ProgramFile result;
  const std::string_view encoded = contents.substr(sizeof header, header.programBytes);
  if (checksum(encoded) != header.programChecksum) {
    return damaged(path, "corrupt: its code does not match its checksum");
  }
  if (!result.program.ParseFromString(encoded)) {
    return damaged(path, "corrupt: its code cannot be decoded");
  }
  const auto weights = file->bytes().subspan(weightsOffset(header), header.weightsBytes);
  result.checksums = weightChecksums(path, header, file->bytes());
  auto tensors = parseSafetensors(weights, file);
  if (absl::IsResourceExhausted(tensors.status())) {
    return asErrorOfFile(tensors.status(), path, "program");
  }
  if (!tensors.ok()) {
    return damaged(path, absl::StrCat("corrupt in its weights: ", tensors.status().message()));
  }
  result.weights = *std::move(tensors);
  size_t outlineBytes = weights.size();
  for (const auto& [name, tensor] : result.weights) outlineBytes -= tensor.data.size();
  MW_RETURN_IF_ERROR(result.checksums->verify(weights.first(outlineBytes)));
  return result;
}

}  // namespace meshwright
