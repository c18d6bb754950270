#include "passes/codegen/cuda/thread_block.h"

#include <numeric>

#include "dialects/exec/ops.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr int64_t kWidestAccess = 16;
constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();
/// Since PTX 8.1, an entry's parameters may take 32,764 bytes.
constexpr size_t kMostPointers = 4095;

}  // namespace

Value SharedArray::at(Lanes index) const {
  return index.builder().create<LLVM::GEPOp>(pointer_.getType(), type_, pointer_,
                                             ValueRange(index.value()));
}

Lanes SharedArray::read(Lanes index) const {
  return {index.emitter(), index.builder().create<LLVM::LoadOp>(type_, at(index))};
}

void SharedArray::write(Lanes index, Lanes value) const {
  index.builder().create<LLVM::StoreOp>(value.value(), at(index));
}

ThreadBlock::ThreadBlock(LaneEmitter& emitter, StringRef name, size_t operands)
    : emitter_(emitter) {
  ImplicitLocOpBuilder& builder = emitter.builder();
  const SmallVector<Type> pointers(operands, builder.getType<LLVM::LLVMPointerType>(kGlobalSpace));
  auto entry = builder.create<LLVM::LLVMFuncOp>(
      name, LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(), pointers));
  entry_ = entry;
  entry->setAttr("nvvm.kernel", builder.getUnitAttr());
  // A merged launch picks its code with plain branches.
  entry.setPassthroughAttr(
      builder.getArrayAttr(builder.getStrArrayAttr({"no-jump-tables", "true"})));
  builder.setInsertionPointToEnd(entry.addEntryBlock(builder));
  emitter.assumeAlignment(kWidestAccess);
  emitter.targetCuda();
  const auto asLanes = [&](Value index) -> Lanes {
    return {emitter, builder.create<arith::IndexCastOp>(builder.getI64Type(), index)};
  };
  block_ = asLanes(builder.create<gpu::BlockIdOp>(gpu::Dimension::x));
  thread_ = asLanes(builder.create<gpu::ThreadIdOp>(gpu::Dimension::x));
  setGrid(0, kWarp, 0);
}

Value ThreadBlock::operand(size_t position) const {
  return entry_->getRegion(0).getArgument(position);
}

LogicalResult ThreadBlock::finish() {
  emitter_.builder().create<LLVM::ReturnOp>(ValueRange());
  if (const size_t pointers = entry_->getRegion(0).getNumArguments(); pointers > kMostPointers) {
    return emitError(entry_->getLoc())
           << "this reads and writes " << pointers << " tensors, and a GPU's kernel takes at most "
           << kMostPointers << "; join them in smaller groups first";
  }
  if (blocks_ <= kMostBlocks) return success();
  return emitError(entry_->getLoc())
         << "this needs " << blocks_ << " thread blocks, more than a GPU "
         << "launches at once; shard it over more ranks";
}

void ThreadBlock::setGrid(int64_t blocks, int64_t threads, int64_t cost) {
  ImplicitLocOpBuilder& builder = emitter_.builder();
  blocks_ = blocks;
  threads_ = threads;
  entry_->setAttr(exec::kWorkItemsAttr, builder.getI64IntegerAttr(blocks));
  entry_->setAttr(exec::kItemCostAttr, builder.getI64IntegerAttr(cost));
  entry_->setAttr(exec::kThreadsAttr, builder.getI64IntegerAttr(threads));
  entry_->setAttr("nvvm.maxntid", builder.getDenseI32ArrayAttr({static_cast<int32_t>(threads)}));
  // With a bound on the block's number, LLVM divides indices in 32 bits.
  auto number = block_.value().getDefiningOp()->getOperand(0).getDefiningOp<gpu::BlockIdOp>();
  number.setUpperBoundAttr(builder.getIndexAttr(std::clamp<int64_t>(blocks, 1, kMostBlocks)));
}

void ThreadBlock::barrier() { emitter_.builder().create<gpu::BarrierOp>(); }

SharedArray ThreadBlock::share(Type type, int64_t count) {
  ImplicitLocOpBuilder& builder = emitter_.builder();
  const std::string name =
      llvm::formatv("{0}_shared{1}", SymbolTable::getSymbolName(entry_).getValue(), arrays_++);
  auto global = OpBuilder(entry_).create<LLVM::GlobalOp>(
      builder.getLoc(), LLVM::LLVMArrayType::get(type, count), /*isConstant=*/false,
      LLVM::Linkage::Internal, name, Attribute(), kSharedAlignment, kSharedSpace);
  return {builder.create<LLVM::AddressOfOp>(global), type};
}

Lanes ThreadBlock::exchange(Lanes value, int64_t distance) {
  ImplicitLocOpBuilder& builder = emitter_.builder();
  const Type type = value.elementType();
  const Type word = builder.getI32Type();
  const auto shuffle = [&](Value bits) {
    return builder
        .create<gpu::ShuffleOp>(bits, static_cast<int32_t>(distance), static_cast<int32_t>(kWarp),
                                gpu::ShuffleMode::XOR)
        .getShuffleResult();
  };
  if (type.getIntOrFloatBitWidth() == 32) return {emitter_, shuffle(value.value())};
  if (type.getIntOrFloatBitWidth() < 32)
    return convert(exchange(convert(value, word), distance), type);
  Value words = builder.create<LLVM::BitcastOp>(VectorType::get(2, word), value.value());
  for (const int64_t half : {0, 1}) {
    const Value position = emitter_.integer(half).value();
    const Value moved = shuffle(builder.create<LLVM::ExtractElementOp>(words, position));
    words = builder.create<LLVM::InsertElementOp>(words, moved, position);
  }
  return {emitter_, builder.create<LLVM::BitcastOp>(type, words)};
}

Lanes ThreadBlock::combineThreads(nn::Reduction kind, Lanes value, int64_t members) {
  // In a butterfly, both partners combine the same two values, so all end with the same bits.
  for (int64_t distance = std::min(members, kWarp) / 2; distance > 0; distance /= 2) {
    value = combine(kind, value, exchange(value, distance));
  }
  if (members <= kWarp) return value;
  const SharedArray totals = share(value.elementType(), threads_ / kWarp);
  const auto [warp, lane] = divide(thread_, kWarp);
  emitter_.when(equal(lane, 0), [&] { totals.write(warp, value); });
  barrier();
  const Lanes first = divide(thread_, members).first * emitter_.integer(members / kWarp);
  // So many totals would not fit in registers at once.
  if (members > kThreads) {
    return combineThreads(kind, totals.read(first + divide(lane, members / kWarp).second),
                          members / kWarp);
  }
  Lanes total = totals.read(first);
  for (const int64_t next : llvm::seq<int64_t>(1, members / kWarp)) {
    total = combine(kind, total, totals.read(first + emitter_.integer(next)));
  }
  return total;
}

void ThreadBlock::forEachThread(int64_t count, int64_t depth, function_ref<void(Lanes)> body) {
  const int64_t threads =
      prefersFullBlocks_ ? kThreads : std::min(kThreads, ceilDiv(count, kWarp) * kWarp);
  setGrid(ceilDiv(count, threads), threads, threads * depth);
  const Lanes number = (block_ * emitter_.integer(threads)) + thread_;
  if (count % threads == 0) return body(number);
  emitter_.when(number < emitter_.integer(count), [&] { body(number); });
}

LaneEmitter::Carried ThreadBlock::onVector(Lanes number, ArrayRef<int64_t> nest, int64_t width,
                                           LaneEmitter::Carried carried, LaneEmitter::Body body) {
  Index outer;
  if (elementsIn(nest.drop_back()) > 1) {
    const auto [before, within] = divide(number, nest.back() / width);
    outer = emitter_.unflatten(before.value(), nest.drop_back()) * nest.back();
    number = within;
  }
  return emitter_.inLanes((number * emitter_.integer(width)).value(), nest.back(), width,
                          std::move(carried), [&](const Index& lane, LaneEmitter::Carried values) {
                            return body(outer + lane, std::move(values));
                          });
}

int64_t vectorWidth(int64_t extent, int64_t elementBytes) {
  return std::gcd(extent, kWidestAccess / elementBytes);
}

std::pair<Lanes, Lanes> divide(Lanes number, int64_t divisor) {
  const Lanes by = number.emitter().integer(divisor);
  const Lanes quotient = nn::emit<arith::DivUIOp>(number, by);
  return {quotient, nn::emit<arith::RemUIOp>(number, by)};
}

}  // namespace meshwright
