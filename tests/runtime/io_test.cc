#include <fcntl.h>

#include "runtime/io/checksums.h"
#include "runtime/io/file.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/safetensors.h"
#include "runtime/program/program_file.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using testing::ElementsAre;

std::string safetensorsBytes(std::string_view header, size_t dataBytes) {
  const uint64_t length = header.size();
  return absl::StrCat(asText(std::as_bytes(std::span(&length, 1))), header,
                      std::string(dataBytes, '\0'));
}

TEST(AtomicFile, TargetChangesOnlyOnCommit) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  EXPECT_OK(AtomicFile::create(path).value().write("abandoned"));
  EXPECT_OK(checkWritable(folder / "other"));
  EXPECT_THAT(filesIn(folder.path()), ElementsAre("file"));
  AtomicFile file = AtomicFile::create(path).value();
  ASSERT_OK(file.write("new"));
  EXPECT_EQ(readFile(path).value(), "old");
  ASSERT_OK(file.commit());
  EXPECT_EQ(readFile(path).value(), "new");
}

TEST(AtomicFile, HasNoNameForAKilledProcessToLeave) {
  const TemporaryFolder folder;
  if (!FileDescriptor(open(folder.path().c_str(), O_WRONLY | O_TMPFILE, 0600)).isOpen()) {
    GTEST_SKIP() << "this file system has no unnamed files";
  }
  AtomicFile file = AtomicFile::create(folder / "file").value();
  ASSERT_OK(file.write("text"));
  EXPECT_THAT(filesIn(folder.path()), ElementsAre());
  ASSERT_OK(file.commit());
  EXPECT_THAT(filesIn(folder.path()), ElementsAre("file"));
}

TEST(AtomicFile, WritesThroughALinkAndNamesBadPaths) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("target", folder / "link");
  ASSERT_OK(writeFileAtomically(folder / "link", "text"));
  EXPECT_EQ(readFile(folder / "target").value(), "text");
  EXPECT_TRUE(failsWith(checkWritable(folder.path()), {"it is a folder"}));
  EXPECT_TRUE(failsWith(checkWritable(folder / "absent/file"), {"absent' does not exist"}));
}

TEST(Files, ReadsNothingThatHasNoEnd) {
  const TemporaryFolder folder;
  EXPECT_EQ(readFile("/dev/null").value(), "");
  EXPECT_TRUE(failsWith(readFile("/dev/zero"), {"it is a device"}));
  std::filesystem::resize_file(folder.write("sparse", ""), uint64_t{5} << 30);
  EXPECT_TRUE(failsWith(readFile(folder / "sparse"), {"more than 4.0 GiB"}));
}

TEST(Files, AMemberIsNamedFromWithinItsFolder) {
  const TemporaryFolder folder;
  const std::string index = folder.write("model/index", "");
  const std::string member = folder.write("model/below/member", "");
  const std::string other = folder.write("other", "");
  EXPECT_EQ(folderMember(index, "below/member").value(), member);
  for (const std::string name : {"../other", "below/../../other", other.c_str()}) {
    EXPECT_TRUE(failsWith(folderMember(index, name), {"is outside the folder"}));
  }
  std::filesystem::create_directory_symlink("..", folder / "model/up");
  EXPECT_TRUE(failsWith(folderMember(index, "up/other"), {"leads out of the folder"}));
}

// data/write_tensor_files.py wrote these with NumPy and the safetensors package.
TEST(TensorFiles, ReadsWhatOtherLibrariesWrite) {
  for (const char* name : {"arrays.safetensors", "arrays.npz", "arrays_compressed.npz"}) {
    SCOPED_TRACE(name);
    const TensorSet tensors = readTensorFile(storedFile(name)).value();
    for (const char* matrix : {"matrix", "fortran_order", "big_endian"}) {
      EXPECT_EQ(tensors.at(matrix).type, program::F32);
      EXPECT_THAT(tensors.at(matrix).shape, ElementsAre(2, 3));
      EXPECT_EQ(valuesOf(tensors.at(matrix)), counting(6));
    }
    EXPECT_THAT(tensors.at("scalar").shape, ElementsAre());
    EXPECT_THAT(valuesOf<int64_t>(tensors.at("scalar")), ElementsAre(-7));
    EXPECT_THAT(tensors.at("empty").shape, ElementsAre(0, 4));
    EXPECT_EQ(tensors.at("flags").type, program::BOOL);
    EXPECT_NE(tensors.at("unsigned").foreignType, "");
  }
}

TEST(TensorFiles, RefusesEveryTruncation) {
  const TemporaryFolder folder;
  for (const char* name : {"arrays.safetensors", "arrays_compressed.npz"}) {
    const std::string path = folder.write(name, readFile(storedFile(name)).value());
    for (size_t size = std::filesystem::file_size(path); size-- > 0;) {
      std::filesystem::resize_file(path, size);
      ASSERT_TRUE(failsWith(readTensorFile(path), {name})) << size;
    }
  }
}

TEST(Safetensors, WritesAlignedTensorsThatReadBack) {
  const TemporaryFolder folder;
  ASSERT_OK(
      writeSafetensors(folder / "file", {{"a", tensorOf<uint8_t>(program::U8, {3}, {1, 2, 3})},
                                         {"b \"quoted\"", floats({1, 2}, {4, 5})}}));
  const TensorSet tensors = readSafetensors(folder / "file").value();
  const HostTensor& wide = tensors.at("b \"quoted\"");
  EXPECT_THAT(valuesOf<uint8_t>(tensors.at("a")), ElementsAre(1, 2, 3));
  EXPECT_THAT(valuesOf(wide), ElementsAre(4, 5));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(wide.data.data()) % sizeof(float), 0);
  EXPECT_TRUE(failsWith(writeSafetensors(folder / "bad", {{"a", floats({3}, {1})}}), {"4 bytes"}));
  EXPECT_THAT(filesIn(folder.path()), ElementsAre("file"));
}

TEST(Safetensors, RefusesBadHeaders) {
  const auto parsing = [](std::string_view header, size_t dataBytes) {
    return parseSafetensors(asBytes(safetensorsBytes(header, dataBytes)), nullptr).status();
  };
  const std::string entry = R"({"dtype":"F32","shape":[1],"data_offsets":[0,4]})";
  EXPECT_OK(parsing(R"({"a":)" + entry + "}", 4));
  EXPECT_TRUE(failsWith(parsing(R"({"a":)" + entry + "}", 5), {"stray"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":)" + entry + R"(,"a":)" + entry + "}", 4), {"twice"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":)" + entry + R"(,"b":)" + entry + "}", 4), {"starts at"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":3})", 0), {"'a' lacks"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":)", 0), {"not valid JSON"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":{"dtype":"Q","shape":[],"data_offsets":[0,1]}})", 1),
                        {"dtype 'Q'"}));
  EXPECT_TRUE(failsWith(
      parsing(R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", 0),
      {"impossible"}));
  EXPECT_TRUE(failsWith(parsing(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,1]}})", 1),
                        {"does not fill"}));
}

TEST(ProgramFile, ReadsBackAndNoticesAnyChangedByte) {
  const TemporaryFolder folder;
  // Its encoding has 8 bytes, so the file has no padding.
  const auto program = parsed<program::Program>("compiler_version: 'test' world_size: 3");
  ASSERT_OK(writeProgramFile(folder / "good", program, {{"w", floats({2}, {1, 2})}}));
  const ProgramFile file = readProgramFile(folder / "good").value();
  EXPECT_EQ(file.program.world_size(), 3);
  EXPECT_THAT(valuesOf(file.weights.at("w")), ElementsAre(1, 2));

  const std::string bytes = readFile(folder / "good").value();
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::string changed = bytes;
    changed[position] ^= 2;
    const absl::StatusOr<ProgramFile> read = readProgramFile(folder.write("changed", changed));
    EXPECT_FALSE(read.ok() && read->checksums->verifyAll().ok()) << position;
    EXPECT_FALSE(readProgramFile(folder.write("cut", bytes.substr(0, position))).ok()) << position;
  }
  std::string newer = bytes;
  newer[12] = 99;
  EXPECT_TRUE(failsWith(readProgramFile(folder.write("newer", newer)), {"version 99", "upgrade"}));
}

}  // namespace
}  // namespace meshwright
