#include <set>

#include "tests/emulator/ptx/test/fixture.h"

namespace meshwright::ptx {
namespace {

using testing::HasSubstr;

class Threads : public KernelTest {
 public:
  Threads() { options.block[0] = 64; }

  // `body` leaves each thread's result in %r0.
  void expectResults(const std::string& body, int (*expected)(int thread)) {
    ASSERT_EQ(run(body + "st.global.b32 [%own], %r0;"), "");
    for (uint32_t t = 0; t < options.block[0]; ++t)
      ASSERT_EQ(at<int>(t), expected(t)) << "thread " << t << " of " << body;
  }
};

TEST_F(Threads, KnowTheirPlaces) {
  options = {.grid = {2, 3, 1}, .block = {5, 7, 1}};
  ASSERT_EQ(run(R"(mad.lo.s32 %r0, %ctaid.y, %nctaid.x, %ctaid.x;
                   mad.lo.s32 %r0, %r0, %ntid.y, %tid.y;
                   mad.lo.s32 %r0, %r0, %ntid.x, %tid.x;
                   mad.wide.u32 %d0, %r0, 4, %base;
                   st.global.b32 [%d0], %laneid;)"),
            "");
  EXPECT_EQ(writes, (Ranges{{0, 4 * 6 * 35}}));
  for (int i = 0; i < 6 * 35; ++i) EXPECT_EQ(at<int>(i), i % 35 % 32);
}

TEST_F(Threads, MeetAgainAfterLoopsOfDifferentLengths) {
  expectResults(R"(mov.b32 %r1, 0;  mov.b32 %r2, %t;
                   again:
                   add.s32 %r1, %r1, %r2;
                   sub.s32 %r2, %r2, 1;
                   setp.le.s32 %p0, %r2, 0;
                   @!%p0 bra again;
                   shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1;)",
                [](int t) { return (t ^ 1) * ((t ^ 1) + 1) / 2; });
}

TEST_F(Threads, WaitForLanesThatComeFromFurtherOn) {
  expectResults(R"(mov.b32 %r1, 1;
                   setp.eq.b32 %p0, %laneid, 3;
                   @%p0 bra detour;
                   back:  shfl.sync.idx.b32 %r0, %r1, 3, 31, -1;  bar.sync 0;  bra done;
                   detour:  mov.b32 %r1, %t;  bra back;
                   done:)",
                [](int t) { return t / 32 * 32 + 3; });
}

TEST_F(Threads, ShufflesStayInTheirSegments) {
  expectResults("shfl.sync.up.b32 %r0, %t, 2, 0, -1;",
                [](int t) { return t % 32 < 2 ? t : t - 2; });
  expectResults("shfl.sync.down.b32 %r0|%p0, %t, 3, 0x181f, -1; selp.b32 %r0, %r0, -1, %p0;",
                [](int t) { return t % 8 < 5 ? t + 3 : -1; });
  expectResults("shfl.sync.idx.b32 %r0, %t, 9, 0x181f, -1;", [](int t) { return t / 8 * 8 + 1; });
}

TEST_F(Threads, Vote) {
  const std::string first = "setp.lt.u32 %p1, %t, 35;";
  expectResults(first + "vote.sync.ballot.b32 %r0, %p1, -1;",
                [](int t) { return t < 32 ? -1 : 7; });
  expectResults(first + "vote.sync.all.pred %p0, %p1, -1; selp.b32 %r0, 1, 0, %p0;",
                [](int t) { return t < 32 ? 1 : 0; });
  expectResults(first + "vote.sync.any.pred %p0, %p1, -1; selp.b32 %r0, 1, 0, %p0;",
                [](int) { return 1; });
}

TEST_F(Threads, AllMustReachABarrier) {
  for (const std::string limit : {"5", "32"}) {
    const std::string some = "setp.lt.u32 %p0, %t, " + limit + ";";
    EXPECT_THAT(run(some + "@%p0 ret; bar.sync 0;"), HasSubstr("not all threads"));
    EXPECT_THAT(run(some + "@%p0 bar.sync 0; @!%p0 bar.sync 0;"), HasSubstr("not all threads"));
  }
}

TEST_F(Threads, AShuffleNeedsExactlyTheLanesOfItsMask) {
  const std::string half = "setp.ge.u32 %p0, %laneid, 16; @%p0 ret; shfl.sync.bfly.b32 %r0, %t,";
  EXPECT_EQ(run(half + "8, 31, 0xffff;"), "");
  EXPECT_THAT(run(half + "8, 31, -1;"), HasSubstr("never come"));
  EXPECT_THAT(run(half + "16, 31, 0xffff;"), HasSubstr("mask omits"));
  EXPECT_THAT(run(half + "1, 31, 0xff;"), HasSubstr("not in its own mask"));
}

TEST_F(Threads, TheSeedOrdersBlocksAndWarps) {
  options.grid[0] = 2;
  std::set<std::string> firstToRun;
  for (options.seed = 0; options.seed < 40; ++options.seed) {
    const std::string first = run("trap;");
    EXPECT_EQ(run("trap;"), first);
    firstToRun.insert(first);
  }
  EXPECT_EQ(firstToRun.size(), 4);
}

}  // namespace
}  // namespace meshwright::ptx
