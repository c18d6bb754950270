#include "passes/update/rates.h"

#include <cmath>

#include "llvm/ADT/StringSwitch.h"
#include "passes/codegen/target.h"

namespace meshwright::update {
namespace {

/// A core that does its share of each collective itself.
constexpr Rates kCpu{
    .memory = 12e9, .link = 5e9, .arithmetic = 1e11, .latency = 4e-5, .exposed = 1};
/// A GPU whose collectives run beside its kernels.
constexpr Rates kGpu{
    .memory = 2.5e12, .link = 1e11, .arithmetic = 5e13, .latency = 1e-5, .exposed = 0.1};

}  // namespace

FailureOr<Rates> Rates::of(ModuleOp module) {
  Rates rates = isForCuda(module) ? kGpu : kCpu;
  const Attribute given = module->getAttr(kRatesAttr);
  if (!given) return rates;
  const auto set = [&](NamedAttribute entry) {
    double* rate = llvm::StringSwitch<double*>(entry.getName())
                       .Case("memory", &rates.memory)
                       .Case("link", &rates.link)
                       .Case("arithmetic", &rates.arithmetic)
                       .Case("latency", &rates.latency)
                       .Case("exposed", &rates.exposed)
                       .Default(nullptr);
    auto number = dyn_cast<FloatAttr>(entry.getValue());
    if (!rate || !number) return false;
    *rate = number.getValueAsDouble();
    const bool mayBeZero = rate == &rates.latency || rate == &rates.exposed;
    return std::isfinite(*rate) && (*rate > 0 || (mayBeZero && *rate == 0));
  };
  auto entries = dyn_cast<DictionaryAttr>(given);
  if (entries && llvm::all_of(entries, set)) return rates;
  return emitError(module.getLoc())
         << kRatesAttr << " is " << given << "; give positive floats for any of memory, link, "
         << "arithmetic, latency and exposed, as in {link = 1.0e9}";
}

}  // namespace meshwright::update
