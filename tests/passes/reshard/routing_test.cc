#include "passes/partition/routing.h"

#include <gtest/gtest.h>

#include "dialects/dist/step.h"
#include "passes/partition/redistribute.h"
#include "tests/passes/reshard/shardings.h"

namespace meshwright {
namespace {

using dist::Sharding;

/// By rank. What a rank passes to itself does not count.
struct Totals {
  explicit Totals(ArrayRef<int64_t> pieces) {
    for (; !pieces.empty(); pieces = pieces.drop_front(exec::StartOp::kPieceColumns)) {
      if (pieces[0] == pieces[1]) continue;
      ++messages[pieces[0]];
      sent[pieces[0]] += pieces[4];
      received[pieces[1]] += pieces[4];
    }
  }

  Shape messages = Shape(kTestRanks);
  Shape sent = Shape(kTestRanks);
  Shape received = Shape(kTestRanks);
};

TEST(Routing, SendsJustWhatIsLackingAndStagesNoMoreThanATile) {
  forEachPair(7, [](const Sharding& from, const Sharding& to) {
    const std::optional<dist::Step> step = dist::Step::between(from, to);
    if (!step || !step->isRouted()) return;
    const Routing routing(from, to, Tiling(to).runs);
    const Totals totals(routing.pieces());
    for (const int64_t rank : llvm::seq(kTestRanks)) {
      int64_t staged = 0;
      for (const Box& box : routing.shareOf(rank).packed) staged += elementsIn(shapeOfBox(box));
      ASSERT_LE(staged, from.largestLocalElements()) << textOf(from) << " to " << textOf(to);
      ASSERT_EQ(totals.received[rank], lackingAt(from, to, rank))
          << textOf(from) << " to " << textOf(to);
      if (step->kind != dist::Step::Kind::Permute) continue;
      ASSERT_LE(totals.messages[rank], 1) << textOf(from) << " to " << textOf(to);
      ASSERT_EQ(staged, 0);
    }
  });
}

TEST(Routing, SharesTheSendingAmongReplicas) {
  const Sharding from = parseSharding("x=2", "[]", {12});
  const Sharding to = parseSharding("x=6, ranks [2, 3, 4, 5, 6, 7]", "[x]", {12});
  EXPECT_EQ(Totals(Routing(from, to, Tiling(to).runs).pieces()).sent,
            Shape({6, 6, 0, 0, 0, 0, 0, 0}));
}

/// The ops that one class of ranks gets for a halo exchange of a [3, 16] tensor's columns.
struct Halo {
  explicit Halo(function_ref<Span(int64_t)> spanOfBlock)
      : exchange{parseSharding("x=4, y=2", "[_, x]", {3, 16}), 1} {
    for (const int64_t block : llvm::seq<int64_t>(4)) exchange.wanted.push_back(spanOfBlock(block));
    MLIRContext* context = exchange.sharding.mesh.getContext();
    context->loadDialect<exec::ExecDialect>();
    nn::Builder builder(UnknownLoc::get(context), context);
    module = ModuleOp::create(builder.getLoc());
    builder.setInsertionPointToEnd(module->getBody());
    const nn::Tensor local = builder.fill({3, 4}, builder.getF32FloatAttr(1));
    shape = Shape(exchange.build(local, {Shape{1, 0}}).shape());
    for (auto start : module->getOps<exec::StartOp>()) {
      llvm::append_range(pieces, start.getPiecesAttr().getValues<int64_t>());
    }
  }

  size_t classCount() const {
    std::set<std::vector<int64_t>> signatures;
    for (const int64_t position : llvm::seq(kTestRanks)) {
      std::vector<int64_t> signature;
      exchange.appendSignature(exchange.sharding.mesh.getCoordinatesAt(position), signature);
      signatures.insert(signature);
    }
    return signatures.size();
  }

  HaloExchange exchange;
  OwningOpRef<ModuleOp> module;
  Shape shape;
  Shape pieces;
};

TEST(HaloExchange, ShiftsAroundARingWithOneMessageAndNoCopy) {
  Halo ring([](int64_t block) { return Span{4 * (block - 1), 4 * block}; });
  EXPECT_EQ(Totals(ring.pieces).messages, Shape(kTestRanks, 1));
  EXPECT_EQ(Totals(ring.pieces).sent, Shape(kTestRanks, 12));
  EXPECT_EQ(ring.classCount(), 1);
  for (Operation& op : llvm::drop_begin(*ring.module->getBody())) {
    EXPECT_TRUE((isa<nn::ReshapeOp, exec::StartOp, exec::WaitOp>(op)))
        << op.getName().getStringRef().str();
  }
}

TEST(HaloExchange, SendsOnlyTheBorders) {
  const Halo halo([](int64_t block) {
    return Span{std::max<int64_t>(0, (4 * block) - 1), std::min<int64_t>(16, (4 * block) + 5)};
  });
  EXPECT_EQ(Totals(halo.pieces).received, Shape({3, 3, 6, 6, 6, 6, 3, 3}));
  EXPECT_EQ(halo.shape, Shape({3, 6}));
  EXPECT_EQ(halo.classCount(), 3);
}

TEST(HaloExchange, StartsNothingForSpansThatRanksHold) {
  const Halo inner([](int64_t block) { return Span{(4 * block) + 1, (4 * block) + 1 + block}; });
  EXPECT_TRUE(inner.pieces.empty());
  EXPECT_EQ(inner.shape, Shape({3, 1}));
}

}  // namespace
}  // namespace meshwright
