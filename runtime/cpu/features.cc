#include "runtime/cpu/features.h"

#include <sys/auxv.h>

#include <map>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "runtime/program/instruction_limit.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

// By LLVM's names.
using Features = std::map<std::string_view, bool>;

#if defined(__x86_64__)
constexpr std::string_view kArchitecture = "x86_64";

Features hostFeatures() {
  // The builtin also asks whether the operating system saves the registers. It takes only literals.
#define MW_FEATURE(name) {name, __builtin_cpu_supports(name) != 0}
  return {MW_FEATURE("sse3"),
          MW_FEATURE("ssse3"),
          MW_FEATURE("sse4.1"),
          MW_FEATURE("sse4.2"),
          MW_FEATURE("sse4a"),
          MW_FEATURE("popcnt"),
          MW_FEATURE("lzcnt"),
          MW_FEATURE("movbe"),
          MW_FEATURE("bmi"),
          MW_FEATURE("bmi2"),
          MW_FEATURE("f16c"),
          MW_FEATURE("fma"),
          MW_FEATURE("fma4"),
          MW_FEATURE("xop"),
          MW_FEATURE("gfni"),
          MW_FEATURE("avx"),
          MW_FEATURE("avx2"),
          MW_FEATURE("avxvnni"),
          MW_FEATURE("avxifma"),
          MW_FEATURE("avxneconvert"),
          MW_FEATURE("avx512f"),
          MW_FEATURE("avx512bw"),
          MW_FEATURE("avx512cd"),
          MW_FEATURE("avx512dq"),
          MW_FEATURE("avx512vl"),
          MW_FEATURE("avx512ifma"),
          MW_FEATURE("avx512vbmi"),
          MW_FEATURE("avx512vbmi2"),
          MW_FEATURE("avx512vnni"),
          MW_FEATURE("avx512bitalg"),
          MW_FEATURE("avx512vpopcntdq"),
          MW_FEATURE("avx512bf16"),
          MW_FEATURE("avx512fp16"),
          MW_FEATURE("amx-tile"),
          MW_FEATURE("amx-bf16")};
#undef MW_FEATURE
}

// What to give dist-compile's --cpu for this machine.
std::string_view cpuName(const Features& host) {
  const auto has = [&](auto... names) { return (host.at(names) && ...); };
  if (!has("sse4.2")) return "x86-64";
  if (!has("avx", "avx2", "f16c", "fma")) return "x86-64-v2";
  return has("avx512f", "avx512bw", "avx512dq", "avx512vl") ? "x86-64-v4" : "x86-64-v3";
}
#elif defined(__aarch64__)
constexpr std::string_view kArchitecture = "aarch64";

Features hostFeatures() {
  const auto first = [](uint64_t bit) { return (getauxval(AT_HWCAP) & bit) != 0; };
  const auto second = [](uint64_t bit) { return (getauxval(AT_HWCAP2) & bit) != 0; };
  return {{"lse", first(HWCAP_ATOMICS)},     {"fullfp16", first(HWCAP_ASIMDHP)},
          {"dotprod", first(HWCAP_ASIMDDP)}, {"sha3", first(HWCAP_SHA3)},
          {"sve", first(HWCAP_SVE)},         {"sve2", second(HWCAP2_SVE2)},
          {"bf16", second(HWCAP2_BF16)},     {"i8mm", second(HWCAP2_I8MM)}};
}

std::string_view cpuName(const Features& host) { return kArchitecture; }
#else
#error "Meshwright runs on x86-64 and AArch64."
#endif

}  // namespace

absl::Status checkHostSupports(const program::Target& target) {
  MW_RETURN_IF_ERROR(instructionLimit().status());
  const Features host = hostFeatures();
  const std::string remedy =
      absl::StrCat("; compile it again on this machine, or anywhere with --cpu ", cpuName(host));
  if (!target.triple().empty() && !target.triple().starts_with(kArchitecture)) {
    return absl::FailedPreconditionError(absl::StrCat("the program was compiled for '",
                                                      target.triple(), "', and this machine is ",
                                                      kArchitecture, remedy));
  }
  std::vector<std::string> missing;
  for (const std::string& feature : target.features()) {
    const auto known = host.find(absl::StripPrefix(feature, "+"));
    if (known != host.end() && !known->second) missing.emplace_back(known->first);
  }
  if (missing.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the program was compiled for another processor, and this one lacks ",
                   formatNames(missing), remedy));
}

}  // namespace meshwright::cpu
