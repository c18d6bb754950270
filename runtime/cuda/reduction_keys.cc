#include "runtime/cuda/reduction_keys.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/cuda/kernel.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

using program::Start;

constexpr int kThreads = 256;

// Flipping the magnitude of negative numbers is its own inverse, so one kernel serves both ways.
constexpr std::string_view kEntry = R"(
.visible .entry $NAME(.param .u64 source, .param .u64 destination, .param .u64 count,
                      .param .u64 mask, .param .u64 infinity, .param .u64 replacement)
{
  .reg .pred %p<3>;
  .reg .b32 %r<3>;
  .reg .b64 %rd<10>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mul.wide.u32 %rd0, %r0, %r1;
  cvt.u64.u32 %rd1, %r2;
  add.s64 %rd0, %rd0, %rd1;
  ld.param.u64 %rd1, [count];
  setp.ge.s64 %p0, %rd0, %rd1;
  @%p0 bra done;

  ld.param.u64 %rd2, [source];
  cvta.to.global.u64 %rd2, %rd2;
  mad.lo.s64 %rd2, %rd0, $FROM_BYTES, %rd2;
  ld.global.s$FROM_BITS %rd3, [%rd2];

  ld.param.u64 %rd4, [mask];
  ld.param.u64 %rd5, [infinity];
  ld.param.u64 %rd6, [replacement];
  and.b64 %rd7, %rd3, %rd4;
  setp.gt.s64 %p1, %rd7, %rd5;
  selp.b64 %rd3, %rd6, %rd3, %p1;
  xor.b64 %rd8, %rd3, %rd4;
  setp.lt.s64 %p2, %rd3, 0;
  selp.b64 %rd3, %rd8, %rd3, %p2;

  ld.param.u64 %rd9, [destination];
  cvta.to.global.u64 %rd9, %rd9;
  mad.lo.s64 %rd9, %rd0, $TO_BYTES, %rd9;
  st.global.u$TO_BITS [%rd9], %rd3;
done:
  ret;
}
)";

std::string entryName(int64_t fromBytes, int64_t toBytes) {
  return absl::StrCat("convert_", fromBytes, "_to_", toBytes);
}

int64_t infinityBits(program::DataType type) {
  switch (type) {
    case program::F16:
      return 0x7c00;
    case program::BF16:
      return 0x7f80;
    case program::F32:
      return 0x7f800000;
    case program::F64:
      return 0x7ff0000000000000;
    default:
      return 0;
  }
}

}  // namespace

int64_t keyWidth(program::DataType type, Start::Reduction reduction) {
  const bool compares = reduction == Start::MAX || reduction == Start::MIN;
  if (type != program::I16 && !(compares && isFloatingPoint(type))) return 0;
  return std::max<int64_t>(byteWidth(type), 4);
}

absl::Status KeyConversion::enqueue(void* source, void* destination, int64_t count,
                                    CUstream stream) const {
  const auto word = [](int64_t value) { return std::bit_cast<void*>(value); };
  return Kernel{function, (count + kThreads - 1) / kThreads, kThreads}.launch(
      std::array{source, destination, word(count), word(magnitudeMask), word(infinity), word(nan)},
      stream);
}

absl::StatusOr<Owned<CUmodule>> loadKeyKernels(const Gpu& gpu) {
  std::string ptx = ".version 8.1\n.target sm_80\n.address_size 64\n";
  for (const auto& [from, to] : {std::pair{2, 4}, {4, 2}, {4, 4}, {8, 8}}) {
    ptx += absl::StrReplaceAll(kEntry, {{"$NAME", entryName(from, to)},
                                        {"$FROM_BYTES", absl::StrCat(from)},
                                        {"$FROM_BITS", absl::StrCat(8 * from)},
                                        {"$TO_BYTES", absl::StrCat(to)},
                                        {"$TO_BITS", absl::StrCat(8 * to)}});
  }
  return gpu.loadModule(ptx);
}

absl::StatusOr<KeyCodec> findKeyCodec(CUmodule kernels, program::DataType type,
                                      Start::Reduction reduction) {
  const int64_t width = byteWidth(type);
  const int64_t key = keyWidth(type, reduction);
  const int64_t mask = isFloatingPoint(type) ? INT64_MAX >> (64 - 8 * width) : 0;
  // All bits set is the NaN with the least key.
  KeyCodec codec{.encode = {nullptr, mask, infinityBits(type), reduction == Start::MAX ? mask : -1},
                 .decode = {nullptr, mask, mask, 0}};
  MW_ASSIGN_OR_RETURN(codec.encode.function, findEntry(kernels, entryName(width, key)));
  MW_ASSIGN_OR_RETURN(codec.decode.function, findEntry(kernels, entryName(key, width)));
  return codec;
}

}  // namespace meshwright::cuda
