#include "tests/emulator/ptx/test/fixture.h"

namespace meshwright::ptx {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Accesses = KernelTest;

// Leaves in %d0 the address of the thread's own word, and in %d1 that of thread 63 - t.
std::string tile() {
  return R"(
  .shared .align 4 .b8 tile[256];
  mov.b64 %d2, tile;
  mad.wide.u32 %d0, %t, 4, %d2;
  mad.wide.s32 %d1, %t, -4, %d2;
  add.s64 %d1, %d1, 252;
)";
}

TEST_F(Accesses, VectorsAndNarrowLoads) {
  ASSERT_EQ(run(R"(st.global.v4.b32 [%base], {1, 2, 3, -2};
                   ld.global.v2.b64 {%d0, %d1}, [%base];
                   st.global.v2.b64 [%base+16], {%d1, %d0};
                   ld.global.s8 %r0, [%base+12];
                   ld.global.b8 %r1, [%base+12];
                   st.global.v2.b32 [%base+32], {%r0, %r1};)"),
            "");
  EXPECT_THAT((at<std::array<int, 10>>(0)), ElementsAre(1, 2, 3, -2, 3, -2, 1, 2, -2, 254));
}

TEST_F(Accesses, AreReportedExactly) {
  options.block[0] = 1024;
  ASSERT_EQ(run("ld.b8 %r0, [%base+3]; ld.b16 %r0, [%base+4]; st.b32 [%own+4096], %t;"), "");
  EXPECT_EQ(reads, (Ranges{{3, 3}}));
  EXPECT_EQ(writes, (Ranges{{4096, 4096}}));
}

TEST_F(Accesses, MustBeInBounds) {
  EXPECT_EQ(run("ld.global.b32 %r0, [%base+12288];"), "");
  EXPECT_THAT(run("ld.global.b64 %d0, [%base+12288];"),
              AllOf(HasSubstr("kernel 'k', block 0, thread 0 reads 8 bytes"),
                    HasSubstr("out of bounds"), HasSubstr("ld.global.b64 %d0")));
  EXPECT_THAT(run("st.global.b8 [%base+-1], 0;"), HasSubstr("out of bounds"));
  EXPECT_THAT(run("st.b32 [0], 0;"), HasSubstr("out of bounds"));
  EXPECT_THAT(run(tile() + ".shared .b32 next; st.shared.b32 [tile+256], 0;"), HasSubstr("'tile'"));
  EXPECT_THAT(run(".local .b32 few[2]; st.local.b32 [few+8], 0;"), HasSubstr("'few'"));
}

TEST_F(Accesses, MustBeAlignedAndOfTheRightSpace) {
  EXPECT_THAT(run("ld.global.v2.b64 {%d0, %d1}, [%base+8];"), HasSubstr("misaligned"));
  EXPECT_THAT(run(tile() + "st.shared.b64 [tile], 0;"), HasSubstr("misaligned"));
  EXPECT_THAT(run("st.shared.b32 [%base], 0;"), HasSubstr("another state space"));
  EXPECT_THAT(run("st.param.b64 [buffer], 0;"), HasSubstr("read-only"));
}

TEST_F(Accesses, NonCoherentLoadsDoNotSeeTheLaunchsStores) {
  EXPECT_THAT(run("st.b32 [%own], 1; ld.global.nc.b32 %r0, [%own];"), HasSubstr("non-coherent"));
}

TEST_F(Accesses, EachBlocksSharedMemoryStartsUninitialised) {
  options.grid[0] = 2;
  for (options.seed = 0; options.seed < 4; ++options.seed) {
    EXPECT_THAT(run(tile() + R"(setp.eq.b32 %p0, %ctaid.x, 0;
                               @%p0 st.shared.b32 [tile], 1;
                               ld.shared.b32 %r0, [tile];)"),
                AllOf(HasSubstr("block 1"), HasSubstr("uninitialised")));
  }
}

TEST_F(Accesses, ABarrierOrdersSharedMemory) {
  const std::string reverse = tile() + R"(
    st.shared.b32 [%d0], 0;   bar.sync 0;
    st.shared.b32 [%d0], %t;  bar.sync 0;
    ld.shared.b32 %r0, [%d1];
    st.global.b32 [%own], %r0;)";
  options.block[0] = 64;
  ASSERT_EQ(run(reverse), "");
  for (int t = 0; t < 64; ++t) EXPECT_EQ(at<int>(t), 63 - t);
  EXPECT_THAT(run(reverse + "st.shared.b32 [%d0], 0;"), HasSubstr("race in shared memory"));
  options.dropBarriers = true;
  EXPECT_THAT(run(reverse), HasSubstr("shared memory"));
}

TEST_F(Accesses, LanesOfOneWarpRaceToo) {
  options.block[0] = 2;
  EXPECT_THAT(run(tile() + "st.shared.b32 [%d0], %t; ld.shared.b32 %r0, [tile];"),
              HasSubstr("race in shared memory: thread 0 wrote"));
  // The last reader is also the writer, so the earlier one must not be forgotten.
  EXPECT_THAT(run("ld.b32 %r0, [%base]; setp.eq.b32 %p0, %t, 1; @%p0 st.b32 [%base], 5;"),
              HasSubstr("race in global memory"));
}

TEST_F(Accesses, BlocksRaceWhateverTheBarriers) {
  options.grid[0] = 2;
  EXPECT_THAT(run("ld.b32 %r0, [%base]; bar.sync 0; st.b32 [%base], 7;"),
              HasSubstr("race in global memory: another block"));
}

TEST_F(Accesses, StoresMayMeetOnlyWithEqualValuesOrInAnIndexCheck) {
  options.block[0] = 40;
  EXPECT_EQ(run("st.b32 [%base], 7;"), "");
  EXPECT_EQ(run("mad.wide.u32 %d0, %t, 1, %base; st.b8 [%d0], %t;"), "");
  EXPECT_THAT(run("st.b32 [%base], %t;"), HasSubstr("another value"));
  EXPECT_EQ(run("st.b64 [%base+8], %own; st.b64 [%base], 1;"), "");
  EXPECT_EQ(run("st.v2.b64 [%base], {1, %own};"), "");
  EXPECT_THAT(run("st.b64 [%base+8], %own;"), HasSubstr("another value"));
}

}  // namespace
}  // namespace meshwright::ptx
