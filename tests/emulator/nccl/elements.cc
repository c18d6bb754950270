#include "tests/emulator/nccl/elements.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "runtime/support/half.h"
#include "tests/emulator/core/call.h"

namespace meshwright::emulator {
namespace {

// NCCL's floating-point maximum and minimum pass over a NaN, and its integers wrap.
template <typename T>
T combine(ncclRedOp_t reduction, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (reduction == ncclMax) return std::max(a, b);
    if (reduction == ncclMin) return std::min(a, b);
    const auto x = static_cast<uint64_t>(+a);
    const auto y = static_cast<uint64_t>(+b);
    return static_cast<T>(reduction == ncclSum ? x + y : x * y);
  } else {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto x = static_cast<Wide>(a);
    const auto y = static_cast<Wide>(b);
    if (reduction == ncclMax) return static_cast<T>(std::fmax(x, y));
    if (reduction == ncclMin) return static_cast<T>(std::fmin(x, y));
    return static_cast<T>(reduction == ncclSum ? x + y : x * y);
  }
}

template <typename T>
void reduceAs(ncclRedOp_t reduction, std::span<std::byte> total, const std::byte* values) {
  auto* into = reinterpret_cast<T*>(total.data());
  const auto* from = reinterpret_cast<const T*>(values);
  for (size_t i = 0; i < total.size() / sizeof(T); ++i) {
    into[i] = combine(reduction, into[i], from[i]);
  }
}

struct ElementType {
  const char* name;
  uint64_t bytes;
  decltype(&reduceAs<float>) reduce;
};

template <typename T>
constexpr ElementType entry(const char* name) {
  return {name, sizeof(T), reduceAs<T>};
}

// In the order of ncclDataType_t.
constexpr ElementType kTypes[] = {
    entry<int8_t>("int8"),       entry<uint8_t>("uint8"), entry<int32_t>("int32"),
    entry<uint32_t>("uint32"),   entry<int64_t>("int64"), entry<uint64_t>("uint64"),
    entry<Float16>("float16"),   entry<float>("float32"), entry<double>("float64"),
    entry<BFloat16>("bfloat16"),
};

const ElementType& typeOf(ncclDataType_t type) {
  require(type < std::size(kTypes), "data type ", static_cast<int>(type), " is not emulated");
  return kTypes[type];
}

}  // namespace

uint64_t elementBytes(ncclDataType_t type) { return typeOf(type).bytes; }

void reduce(ncclDataType_t type, ncclRedOp_t reduction, std::span<std::byte> total,
            const std::byte* values) {
  typeOf(type).reduce(reduction, total, values);
}

std::string describe(const Signature& signature) {
  constexpr const char* kKinds[] = {"ncclAllReduce", "ncclAllGather", "ncclReduceScatter",
                                    "ncclSend", "ncclRecv"};
  constexpr const char* kReductions[] = {" (sum)", " (product)", " (max)", " (min)"};
  const bool reduces = signature.kind == Kind::kAllReduce || signature.kind == Kind::kReduceScatter;
  return absl::StrCat(signature.isCaptured ? "captured " : "",
                      kKinds[static_cast<int>(signature.kind)],
                      reduces ? kReductions[signature.reduction] : "", " of ", signature.count, " ",
                      typeOf(signature.type).name);
}

}  // namespace meshwright::emulator
