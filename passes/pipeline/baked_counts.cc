#include "passes/pipeline/baked_counts.h"

#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"

namespace meshwright {
namespace {

using Form = BakedCount::Form;
using Counts = std::set<int64_t>;

/// A float32 constant's rounding.
constexpr double kTolerance = 1.2e-7;

bool isAbout(double number, double wanted) {
  return std::abs(number - wanted) <= kTolerance * wanted;
}

std::optional<int64_t> countAmong(const Counts& counts, function_ref<bool(double)> fits) {
  for (const int64_t count : counts) {
    if (fits(static_cast<double>(count))) return count;
  }
  return std::nullopt;
}

class CountFinder {
 public:
  explicit CountFinder(const BatchFlow& flow) : flow_(flow) {}

  FailureOr<SmallVector<BakedCount>> run(Block& body) {
    for (nn::InputOp input : body.getOps<nn::InputOp>()) addSizes(input, ofInputs_);
    for (Operation& op : body) {
      if (op.getNumResults() != 1) continue;
      if (flow_.reducesRows(&op)) {
        visitReduction(&op);
      } else if (flow_.hasRows(op.getResult(0))) {
        visitRows(&op);
      } else if (failed(visitStatistic(&op))) {
        return failure();
      }
    }
    return found_;
  }

 private:
  /// What is known of a value that follows from a sum over the batch.
  struct Statistic {
    Counts counts;      // How many things it may be a sum of.
    bool grows = true;  // With the batch; a mean does not.
  };

  /// The batch's dimension, times any one other, and times all up to any other.
  void addSizes(Value value, Counts& counts) const {
    const std::optional<MicroCut> cut = MicroCut::of(flow_.shardingOf(value));
    if (!cut) return;
    const ArrayRef<int64_t> shape = shapeOf(value);
    for (const int64_t dim : llvm::seq(std::ssize(shape))) {
      counts.insert(shape[cut->dim] * (dim == cut->dim ? 1 : shape[dim]));
      if (dim >= cut->dim) counts.insert(elementsIn(shape.take_front(dim + 1)));
    }
  }

  Counts countsOfOperands(Operation* op) const {
    Counts counts;
    for (const Value operand : op->getOperands()) {
      addSizes(operand, counts);
      if (const auto known = ofRows_.find(operand); known != ofRows_.end()) {
        counts.insert(known->second.begin(), known->second.end());
      }
    }
    return counts;
  }

  void visitRows(Operation* op) {
    if (isa<nn::Elementwise, nn::View, nn::ReduceOp, nn::CrossEntropyOp>(op)) {
      Counts counts = countsOfOperands(op);
      ofRows_[op->getResult(0)] = std::move(counts);
    }
  }

  void visitReduction(Operation* op) {
    auto reduction = dyn_cast<nn::ReduceOp>(op);
    if (reduction && reduction.getKind() != nn::Reduction::Sum) return;
    Statistic sum{countsOfOperands(op)};
    sum.counts.insert(ofInputs_.begin(), ofInputs_.end());
    sum.counts.insert(flow_.batch().size);
    if (reduction) {
      const int64_t terms = elementsIn(nn::pick(shapeOf(op->getOperand(0)), reduction.getDims()));
      sum.counts.insert(terms);
      // Each term may be divided, in place of the sum.
      auto quotient = op->getOperand(0).getDefiningOp<nn::DivOp>();
      if (quotient && quotient->hasOneUse()) {
        sum.grows = !claim(quotient->getOpOperand(1), {terms, flow_.batch().size}, Form::Plain);
      }
    }
    statistics_[op->getResult(0)] = sum;
  }

  /// Whether the operand is one of `counts`, in that form.
  bool claim(OpOperand& use, const Counts& counts, Form form) {
    const std::optional<double> number = numberIn(use.get());
    const std::optional<int64_t> count = countAmong(counts, [&](double n) {
      return number && n > 1 &&
             isAbout(*number,
                     form == Form::Plain ? n : (form == Form::LessOne ? n - 1 : n / (n - 1)));
    });
    if (count) found_.push_back({&use, *count, form});
    return count.has_value();
  }

  bool grows(Value value) const {
    const auto known = statistics_.find(value);
    return known != statistics_.end() && known->second.grows;
  }

  LogicalResult visitStatistic(Operation* op) {
    Statistic result{.grows = false};
    for (const Value operand : op->getOperands()) {
      const auto known = statistics_.find(operand);
      if (known == statistics_.end()) continue;
      result.counts.insert(known->second.counts.begin(), known->second.counts.end());
      result.grows |= known->second.grows;
    }
    if (result.counts.empty()) return success();
    if (isa<nn::DivOp>(op) && failed(visitQuotient(op, result))) return failure();
    if (isa<nn::MulOp>(op) && failed(visitProduct(op, result))) return failure();
    if (isa<nn::SubOp>(op) && result.grows) claim(op->getOpOperand(0), result.counts, Form::Plain);
    statistics_[op->getResult(0)] = result;
    return success();
  }

  LogicalResult visitQuotient(Operation* op, Statistic& result) {
    OpOperand& divisor = op->getOpOperand(1);
    if (grows(divisor.get())) {
      claim(op->getOpOperand(0), result.counts, Form::Plain);
      result.grows = false;
    }
    const std::optional<double> number = numberIn(divisor.get());
    if (!result.grows || !number || *number <= 1) return success();
    if (claim(divisor, result.counts, Form::Plain) ||
        claim(divisor, result.counts, Form::LessOne)) {
      result.grows = false;
      return success();
    }
    const bool isMultiple = std::fmod(*number, static_cast<double>(flow_.batch().size)) == 0;
    return isMultiple ? refuseUnclear(op, "divides", *number) : success();
  }

  LogicalResult visitProduct(Operation* op, Statistic& result) {
    for (OpOperand& factor : op->getOpOperands()) {
      const std::optional<double> number = numberIn(factor.get());
      if (!number) continue;
      if (result.grows) {
        if (!countAmong(result.counts, [&](double n) { return isAbout(*number, 1 / n); })) continue;
        return refuseUnclear(op, "multiplies", *number);
      }
      // Exporters write an unbiased variance as a mean, times n, over n - 1. With two samples the
      // whole correction is 2, which is more likely to be a weight.
      if (*number < 2 && claim(factor, result.counts, Form::Correction)) continue;
      if (op->hasOneUse() && isa<nn::DivOp>(*op->user_begin()) &&
          numberIn(op->user_begin()->getOperand(1)) == *number - 1) {
        result.grows = claim(factor, result.counts, Form::Plain);
      }
    }
    return success();
  }

  LogicalResult refuseUnclear(Operation* op, StringRef verb, double number) const {
    return refuseOwnLoss(op) << verb << " a sum over the batch by " << absl::StrCat(number)
                             << ", which may or may not stand for the batch's "
                             << flow_.batch().size
                             << " rows; write a mean and then its weight, export the model with "
                             << R"(another batch size, or use loss: "exact")";
  }

  const BatchFlow& flow_;
  Counts ofInputs_;
  DenseMap<Value, Counts> ofRows_;  // The sizes of the tensors from which the rows were reduced.
  DenseMap<Value, Statistic> statistics_;
  SmallVector<BakedCount> found_;
};

}  // namespace

std::optional<double> numberIn(Value value) {
  while (isa<nn::BroadcastOp, nn::ReshapeOp, nn::ConvertOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  auto constant = value.getDefiningOp<nn::ConstantOp>();
  auto splat = constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  if (!splat) return nn::fillOf(value);
  return isa<FloatType>(splat.getElementType())
             ? FloatAttr::getValueAsDouble(splat.getSplatValue<APFloat>())
             : static_cast<double>(splat.getSplatValue<APInt>().getSExtValue());
}

FailureOr<SmallVector<BakedCount>> findBakedCounts(Block& body, const BatchFlow& flow) {
  return CountFinder(flow).run(body);
}

}  // namespace meshwright
