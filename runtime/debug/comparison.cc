#include "runtime/debug/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "runtime/program/conversion.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

using Numbers = std::vector<double>;
using program::Tensor;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A gradient that is truly zero, as a key's bias has, comes out as noise. It is allowed this share
// of the tensors' tolerance, on the scale of the largest of its kind.
constexpr double kNoiseShare = 0.1;

// Of the finite elements.
double normOf(const Numbers& numbers) {
  double squares = 0;
  for (double number : numbers) squares += std::isfinite(number) ? number * number : 0;
  return std::sqrt(squares);
}

double rootOfSize(const Numbers& numbers) {
  return std::sqrt(static_cast<double>(std::max<size_t>(numbers.size(), 1)));
}

double rootMeanSquare(const Numbers& numbers) { return normOf(numbers) / rootOfSize(numbers); }

double gap(double found, double expected) {
  if (found == expected || (std::isnan(found) && std::isnan(expected))) return 0;
  return std::isfinite(found) && std::isfinite(expected) ? std::abs(found - expected) : kInfinity;
}

std::string formatPosition(int64_t flat, std::span<const int64_t> shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; flat /= shape[dim]) position[dim] = flat % shape[dim];
  return formatShape(position);
}

struct Allowance {
  double relative = 0;
  double absolute = 0;  // In norm.
};

// Nothing if the two agree.
std::optional<std::string> compare(const Numbers& found, const Numbers& expected,
                                   std::span<const int64_t> shape, const Allowance& allowance) {
  if (found.size() != expected.size()) {
    return absl::StrCat("it has ", found.size(), " elements, and on one rank ", expected.size());
  }
  double squares = 0;
  double widest = 0;
  size_t worst = 0;
  for (size_t index = 0; index < found.size(); ++index) {
    const double here = gap(found[index], expected[index]);
    squares += here * here;
    if (here <= widest) continue;
    widest = here;
    worst = index;
  }
  const double error = std::sqrt(squares);
  const double norm = normOf(expected);
  if (error <= (allowance.relative * norm) + allowance.absolute) return std::nullopt;
  const std::string values =
      absl::StrFormat("it is %.9g, and on one rank %.9g", found[worst], expected[worst]);
  const std::string size = absl::StrFormat("%.2g%s, where %.2g is allowed", error / norm,
                                           found.size() > 1 ? " in norm" : "", allowance.relative);
  if (found.size() == 1) return absl::StrCat(values, ": a relative difference of ", size);
  return absl::StrCat("the relative difference is ", size, "; at ",
                      formatPosition(static_cast<int64_t>(worst), shape), " ", values);
}

// The distance from 1 to the next number.
double spacingOf(program::DataType type) {
  if (type == program::BF16) return 0x1p-7;
  if (type == program::F16) return 0x1p-10;
  return type == program::F32 ? 0x1p-23 : 0x1p-52;
}

class StateComparison {
 public:
  StateComparison(const program::Program& program, const TensorSet& before, const TensorSet& found,
                  const TensorSet& expected, const Tolerance& tolerance)
      : before_(before), found_(found), expected_(expected), tolerance_(tolerance) {
    for (const Tensor& tensor : program.tensors()) {
      const std::string& name = tensor.name();
      if (!isState(tensor.role()) || !expected.contains(name)) continue;
      tensors_.push_back(&tensor);
      if (isMoment(tensor)) moments_.emplace(name.substr(0, name.rfind('.')), name);
      if (std::ranges::equal(before.at(name).data, expected.at(name).data)) continue;
      double& scale = scales_[kindOf(tensor)];
      scale = std::max(scale, rootMeanSquare(measured(tensor, expected)));
    }
  }

  void addTo(std::vector<Difference>& differences) {
    for (const Tensor* tensor : tensors_) {
      if (std::optional<std::string> detail = compareTensor(*tensor)) {
        differences.push_back({subjectOf(*tensor), *std::move(detail)});
      }
    }
  }

 private:
  static bool isUpdated(const Tensor& tensor) {
    return tensor.role() == Tensor::PARAMETER || !tensor.master_of().empty();
  }
  static bool isMoment(const Tensor& tensor) {
    return tensor.role() == Tensor::OPTIMIZER_STATE && !isUpdated(tensor);
  }

  static std::string kindOf(const Tensor& tensor) {
    if (isMoment(tensor)) return tensor.name().substr(tensor.name().rfind('.') + 1);
    return isUpdated(tensor) ? " update" : " buffer";
  }

  static std::string subjectOf(const Tensor& tensor) {
    const char* role = isMoment(tensor) ? "the optimizer's '" : "the buffer '";
    return absl::StrCat(isUpdated(tensor) ? "the update of '" : role, tensor.name(), "'");
  }

  // A weight's update, and any other tensor's values.
  Numbers measured(const Tensor& tensor, const TensorSet& state) const {
    Numbers numbers = numbersOf(state.at(tensor.name()));
    if (!isUpdated(tensor)) return numbers;
    const Numbers old = numbersOf(before_.at(tensor.name()));
    for (size_t index = 0; index < std::min(numbers.size(), old.size()); ++index) {
      if (std::isfinite(old[index])) numbers[index] -= old[index];
    }
    return numbers;
  }

  // Adam turns a gradient that is only noise into a whole step. The moments are compared by
  // themselves, so an update counts only at the elements where they agree.
  void exemptNoise(const Tensor& weight, Numbers& found, const Numbers& expected) const {
    const auto [first, last] =
        moments_.equal_range(weight.master_of().empty() ? weight.name() : weight.master_of());
    for (auto moment = first; moment != last; ++moment) {
      const Numbers own = numbersOf(found_.at(moment->second));
      const Numbers other = numbersOf(expected_.at(moment->second));
      if (own.size() != found.size() || other.size() != found.size()) continue;
      for (size_t index = 0; index < found.size(); ++index) {
        if (gap(own[index], other[index]) > tolerance_.updates / 2 * std::abs(other[index])) {
          found[index] = expected[index];
        }
      }
    }
  }

  std::optional<std::string> compareTensor(const Tensor& tensor) {
    Numbers found = measured(tensor, found_);
    const Numbers expected = measured(tensor, expected_);
    if (!isFloatingPoint(tensor.type()) || found.size() != expected.size()) {
      return compare(found, expected, tensor.shape(), {});
    }
    Allowance allowance{
        .relative = tensor.role() == Tensor::BUFFER ? tolerance_.tensors : tolerance_.updates,
        .absolute =
            kNoiseShare * tolerance_.tensors * scales_[kindOf(tensor)] * rootOfSize(expected)};
    if (isUpdated(tensor)) {
      exemptNoise(tensor, found, expected);
      allowance.absolute +=
          spacingOf(tensor.type()) * normOf(numbersOf(expected_.at(tensor.name())));
    }
    return compare(found, expected, tensor.shape(), allowance);
  }

  const TensorSet& before_;
  const TensorSet& found_;
  const TensorSet& expected_;
  const Tolerance tolerance_;
  std::vector<const Tensor*> tensors_;
  std::multimap<std::string, std::string> moments_;  // By their parameter's name.
  std::map<std::string, double> scales_;             // By kind.
};

}  // namespace

Tolerance Tolerance::of(program::DataType type, double factor) {
  Tolerance plain{.losses = 1e-5, .tensors = 1e-4, .updates = 1e-2};
  if (type == program::F16) plain = {.losses = 1e-3, .tensors = 1e-2, .updates = 5e-2};
  if (type == program::BF16) plain = {.losses = 1e-2, .tensors = 5e-2, .updates = 15e-2};
  return {factor * plain.losses, factor * plain.tensors, factor * plain.updates};
}

std::vector<double> numbersOf(const HostTensor& tensor) {
  const program::DataType type = tensor.type == program::BOOL ? program::U8 : tensor.type;
  const auto count = static_cast<int64_t>(tensor.data.size()) / byteWidth(type);
  if (count == 0) return {};
  if (isFloatingPoint(type)) {
    Numbers numbers(count);
    convertElements(count, type, tensor.data.data(), program::F64,
                    reinterpret_cast<std::byte*>(numbers.data()));
    return numbers;
  }
  std::vector<int64_t> integers(count);
  convertElements(count, type, tensor.data.data(), program::I64,
                  reinterpret_cast<std::byte*>(integers.data()));
  return {integers.begin(), integers.end()};
}

std::vector<Difference> compareSteps(const program::Program& program, const TensorSet& before,
                                     const StepRecord& found, const StepRecord& expected,
                                     const Tolerance& tolerance) {
  std::vector<Difference> differences;
  const auto add = [&](std::string subject, std::optional<std::string> detail) {
    if (detail) differences.push_back({std::move(subject), *std::move(detail)});
  };
  const auto addMetric = [&](const std::string& name, std::string subject, double allowed) {
    if (!found.metrics.contains(name) || !expected.metrics.contains(name)) return;
    add(std::move(subject),
        compare({found.metrics.at(name)}, {expected.metrics.at(name)}, {}, {allowed}));
  };
  addMetric("loss", "the loss", tolerance.losses);
  for (const auto& [name, tensor] : expected.outputs) {
    if (!found.outputs.contains(name)) continue;
    add(absl::StrCat("the output '", name, "'"),
        compare(numbersOf(found.outputs.at(name)), numbersOf(tensor), tensor.shape,
                {tolerance.tensors}));
  }
  for (const auto& [name, value] : expected.metrics) {
    if (name != "loss") addMetric(name, absl::StrCat("the metric '", name, "'"), tolerance.tensors);
  }
  StateComparison(program, before, found.state, expected.state, tolerance).addTo(differences);
  return differences;
}

std::optional<Difference> firstDifference(const ProbeList& list, Exposure exposure,
                                          const TensorSet& found, const TensorSet& expected,
                                          const Tolerance& tolerance) {
  const size_t count = list.probes.size();
  double noise = 0;
  for (size_t index = 0; exposure == Exposure::kGradients && index < count; ++index) {
    if (!list.probes[index].isResult) continue;
    const double size = rootMeanSquare(numbersOf(expected.at(probeName(index))));
    noise = std::max(noise, kNoiseShare * tolerance.tensors * size);
  }
  std::optional<Difference> first;
  std::optional<Difference> firstThatMatters;
  std::vector<bool> matters(count);
  for (size_t index = count; index-- > 0;) {
    const Probe& probe = list.probes[index];
    const HostTensor& wanted = expected.at(probeName(index));
    const Numbers numbers = numbersOf(wanted);
    Allowance allowance{.relative = tolerance.tensors};
    if (static_cast<int>(index) == list.loss) allowance.relative = tolerance.losses;
    if (probe.isResult) allowance.absolute = noise * rootOfSize(numbers);
    const std::optional<std::string> detail =
        compare(numbersOf(found.at(probeName(index))), numbers, wanted.shape, allowance);
    if (!detail) continue;
    first = {probe.text, *detail};
    if (!probe.isResult && !matters[index]) continue;
    firstThatMatters = first;
    for (int read : probe.reads) matters[read] = true;
  }
  return firstThatMatters ? firstThatMatters : first;
}

}  // namespace meshwright
