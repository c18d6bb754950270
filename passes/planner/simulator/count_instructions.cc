// The generated code shows what the ops do not: how wide the vectors are, which loads are gathers,
// and what is computed again at each use.
#include <cmath>
#include <numbers>

#include "dialects/exec/ops.h"
#include "llvm/ADT/StringSwitch.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "passes/codegen/target.h"
#include "passes/planner/simulator/counts.h"

namespace meshwright::planner {
namespace {

/// On the module of kernels, by name: vector ops and library calls.
constexpr StringLiteral kCountsAttr = "exec.instruction_counts";

/// In the time of one addition, for each register. These are x86's usual throughputs, and the
/// lengths of the polynomials.
double weightOf(StringRef name) {
  return llvm::StringSwitch<double>(name)
      .Cases("arith.constant", "arith.bitcast", "llvm.mlir.poison", "llvm.getelementptr", 0)
      .Cases("llvm.load", "llvm.bitcast", 0.5)
      .Cases("llvm.store", "llvm.intr.masked.load", "arith.select", "arith.extf", 2)
      .Cases("arith.maximumf", "arith.minimumf", "arith.truncf", "arith.trunci", 3)
      .Cases("arith.divf", "math.sqrt", "llvm.intr.masked.store", 10)
      .Case("math.rsqrt", 20)
      .Cases("math.exp", "math.tanh", 28)
      .Case("math.log", 36)
      .Case("math.erf", 56)
      .Default(1);
}

/// Of ops that go a lane at a time; 0 for the others.
double weightPerLane(Operation* op, Type element) {
  const StringRef name = op->getName().getStringRef();
  if (name == "llvm.intr.masked.gather") return 4;
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::DivSIOp, arith::RemSIOp>(op)) return 3;
  return isa<arith::MulIOp>(op) && element.isInteger(64) ? 1 : 0;
}

bool callsLibrary(Operation* op, Type element) {
  if (isa<math::ExpOp, math::LogOp, math::TanhOp, math::ErfOp>(op)) return !element.isF32();
  // Any function that is no instruction, so that a new op is counted without being listed.
  return isa<arith::RemFOp>(op) ||
         (isa<math::MathDialect>(op->getDialect()) &&
          !isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp, math::FloorOp,
               math::FmaOp, math::RoundEvenOp, math::RsqrtOp, math::SqrtOp, math::TruncOp>(op));
}

class InstructionCounter {
 public:
  InstructionCounter(Operation* kernel, int64_t workItems, int64_t lanes)
      : kernel_(kernel), workItems_(workItems), registerBits_(32 * static_cast<double>(lanes)) {}

  Arithmetic count() {
    for (Block& block : kernel_->getRegion(0)) {
      markLive(block);
      countBlock(block, 1);
    }
    return total_;
  }

 private:
  void markLive(Block& block) {
    for (Operation& op : llvm::reverse(block)) {
      const bool isUsed =
          llvm::any_of(op.getUsers(), [&](auto* user) { return live_.contains(user); });
      if (isUsed || op.getNumResults() == 0 || op.getNumRegions() > 0) live_.insert(&op);
      for (Region& region : op.getRegions()) {
        for (Block& inner : region) markLive(inner);
      }
    }
  }

  void countBlock(Block& block, double runs) {
    for (const Value argument : block.getArguments()) runsOf_[argument] = runs;
    for (Operation& op : block) {
      if (!live_.contains(&op) || op.hasTrait<OpTrait::IsTerminator>()) continue;
      double own = op.getNumRegions() > 0 || op.getNumResults() == 0 ? runs : 1;
      // LLVM lifts an op out of the loops on which its operands do not depend.
      for (const Value operand : op.getOperands()) {
        own = std::max(own, std::min(runs, runsOf_.lookup(operand)));
      }
      for (const Value result : op.getResults()) runsOf_[result] = own;
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        const double trips = runs * mean([&](double where) { return tripsOf(loop, where); });
        total_.vectorOps += trips;
        countBlock(*loop.getBody(), trips);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        const double taken =
            mean([&](double where) { return valueOf(branch.getCondition(), where); });
        countBlock(*branch.thenBlock(), runs * taken);
        if (branch.elseBlock()) countBlock(*branch.elseBlock(), runs * (1 - taken));
      } else {
        countOp(&op, own);
      }
    }
  }

  void countOp(Operation* op, double runs) {
    double lanes = 1;
    double registers = 1;
    Type element;
    SmallVector<Value> values(op->getResults());
    llvm::append_range(values, op->getOperands());
    for (const Value each : values) {
      if (!getElementTypeOrSelf(each).isIntOrFloat()) continue;
      if (!element) element = getElementTypeOrSelf(each);
      auto vector = dyn_cast<VectorType>(each.getType());
      if (!vector) continue;
      lanes = static_cast<double>(vector.getNumElements());
      registers = std::max(registers, lanes * vector.getElementTypeBitWidth() / registerBits_);
    }
    // Scalar integers are addresses, which mostly fold into loads or run on other units.
    if (!element || (lanes == 1 && element.isInteger() && weightPerLane(op, element) <= 1)) return;
    if (callsLibrary(op, element)) {
      total_.libraryCalls += runs * lanes;
    } else if (const double each = weightPerLane(op, element); each > 0) {
      total_.vectorOps += runs * lanes * each;
    } else {
      total_.vectorOps += runs * registers * weightOf(op->getName().getStringRef());
    }
  }

  /// Over some iterations of the loops around. What depends on data counts as one half.
  static double mean(function_ref<std::optional<int64_t>(double where)> sample) {
    constexpr int kSamples = 21;
    double sum = 0;
    for (const int index : llvm::seq(kSamples)) {
      const std::optional<int64_t> value = sample(std::fmod(index * std::numbers::phi, 1));
      if (!value) return 0.5;
      sum += static_cast<double>(*value);
    }
    return sum / kSamples;
  }

  std::optional<int64_t> tripsOf(scf::ForOp loop, double where) const {
    const auto begin = valueOf(loop.getLowerBound(), where);
    const auto end = valueOf(loop.getUpperBound(), where);
    const auto step = valueOf(loop.getStep(), where);
    if (!begin || !end || step.value_or(0) <= 0) return std::nullopt;
    return std::max<int64_t>(0, (*end - *begin + *step - 1) / *step);
  }

  /// An index, when each loop is the share `where` of its way through.
  std::optional<int64_t> valueOf(Value value, double where) const {
    if (APInt known; matchPattern(value, m_ConstantInt(&known))) {
      return known.getBitWidth() == 1 ? int64_t{known.isOne()} : known.getSExtValue();
    }
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      Operation* owner = argument.getOwner()->getParentOp();
      if (owner == kernel_) return argument.getArgNumber() == 2 ? workItems_ : 0;
      auto loop = dyn_cast<scf::ForOp>(owner);
      const auto trips =
          loop && value == loop.getInductionVar() ? tripsOf(loop, where) : std::nullopt;
      if (!trips) return std::nullopt;
      const auto trip = static_cast<int64_t>(where * static_cast<double>(*trips));
      return *valueOf(loop.getLowerBound(), where) + (trip * *valueOf(loop.getStep(), where));
    }
    Operation* op = value.getDefiningOp();
    if (op->getNumOperands() != 2 || !isa<arith::ArithDialect>(op->getDialect())) return {};
    const auto lhs = valueOf(op->getOperand(0), where);
    const auto rhs = lhs ? valueOf(op->getOperand(1), where) : std::nullopt;
    return rhs ? apply(op, *lhs, *rhs) : std::nullopt;
  }

  static std::optional<int64_t> apply(Operation* op, int64_t lhs, int64_t rhs) {
    if (isa<arith::AddIOp>(op)) return lhs + rhs;
    if (isa<arith::SubIOp>(op)) return lhs - rhs;
    if (isa<arith::MulIOp>(op)) return lhs * rhs;
    if (isa<arith::AndIOp>(op)) return lhs & rhs;
    if (isa<arith::DivUIOp>(op) && rhs > 0) return lhs / rhs;
    if (isa<arith::RemUIOp>(op) && rhs > 0) return lhs % rhs;
    if (isa<arith::MinSIOp>(op)) return std::min(lhs, rhs);
    if (isa<arith::MaxSIOp>(op)) return std::max(lhs, rhs);
    auto comparison = dyn_cast<arith::CmpIOp>(op);
    if (!comparison) return std::nullopt;
    return arith::applyCmpPredicate(comparison.getPredicate(), APInt(64, lhs, true),
                                    APInt(64, rhs, true));
  }

  Operation* kernel_;
  int64_t workItems_;
  double registerBits_;
  DenseSet<Operation*> live_;
  DenseMap<Value, double> runsOf_;
  Arithmetic total_;
};

}  // namespace

LogicalResult countInstructions(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  const std::optional<KernelTarget> target = kernels ? KernelTarget::of(kernels) : std::nullopt;
  if (!target) {
    return emitError(module.getLoc(), "there is no code; run --generate-cpu-kernels first");
  }
  Builder builder(module);
  NamedAttrList counts;
  for (Operation& kernel : kernels.getOps()) {
    auto items = kernel.getAttrOfType<IntegerAttr>(exec::kWorkItemsAttr);
    if (!items || kernel.getNumRegions() != 1) continue;
    const auto [ops, calls] = InstructionCounter(&kernel, items.getInt(), target->lanes()).count();
    counts.append(SymbolTable::getSymbolName(&kernel),
                  builder.getDenseF64ArrayAttr({std::round(ops), std::round(calls)}));
  }
  kernels->setAttr(kCountsAttr, counts.getDictionary(module.getContext()));
  return success();
}

std::vector<Arithmetic> arithmeticOf(ModuleOp module, const program::Program& program) {
  std::vector<Arithmetic> all;
  auto counts = exec::kernelModuleOf(module)->getAttrOfType<DictionaryAttr>(kCountsAttr);
  for (const program::Kernel& kernel : program.kernels()) {
    auto own = counts ? counts.getAs<DenseF64ArrayAttr>(kernel.symbol()) : nullptr;
    all.push_back(own && own.size() == 2 ? Arithmetic{own[0], own[1]} : Arithmetic());
  }
  return all;
}

}  // namespace meshwright::planner
