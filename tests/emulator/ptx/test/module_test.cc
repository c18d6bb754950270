#include "tests/emulator/ptx/test/fixture.h"

namespace meshwright::ptx {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Loading = KernelTest;

std::string sample() {
  return std::string(kHeader) + R"(
  .shared .align 8 .b8 used[24];
  .shared .align 8 .b8 unused[800];
  .const .u16 table[2] = {1, 2};
  .entry k(.param .u32 n, .param .u64 .ptr .global .align 256 p) .maxntid 64, 2 {
    .reg .b64 %d;
    .shared .f32 own[10];
    mov.u64 %d, used;
  })";
}

TEST_F(Loading, DescribesEntries) {
  const auto module = Module::parse(sample());
  ASSERT_TRUE(module.ok()) << module.status();
  EXPECT_EQ((*module)->version(), 81);
  EXPECT_EQ((*module)->target(), 80);
  EXPECT_EQ((*module)->findEntry("other"), nullptr);
  const Entry& entry = *(*module)->findEntry("k");
  EXPECT_THAT(entry.parameterBytes, ElementsAre(4, 8));
  EXPECT_EQ(entry.sharedBytes, 64);

  const std::array<const void*, 2> parameters = {&kAddress, &kAddress};
  EXPECT_THAT((*module)->launch(entry, parameters, {.block = {129, 1, 1}}, *this).message(),
              HasSubstr("1 to 128 threads"));
}

TEST_F(Loading, ATruncatedModuleIsAnError) {
  for (size_t length = sample().find(".entry") + 1; length < sample().size(); ++length)
    EXPECT_FALSE(Module::parse(sample().substr(0, length)).ok()) << length;
}

TEST_F(Loading, QuotesWhatItDoesNotKnow) {
  for (const char* line :
       {"frobnicate.b32 %r0, %r1;", "add.wild.s32 %r0, 1, 2;", "add.s32 %r0, 1;",
        "add.s32 1, 1, 1;", "mov.b32 %r8, 0;", "bra nowhere;", "fma.f32 %r0, %r0, %r0, %r0;",
        "call.uni absent, ();", "ld.v4.b32 {%r0, %r1}, [%base];"})
    EXPECT_THAT(run(line), AllOf(HasSubstr("PTX line 10"), HasSubstr(line)));
}

TEST_F(Loading, RefusesTooMuchSharedMemory) {
  EXPECT_THAT(run(".shared .b8 big[49153];"), HasSubstr("49153 bytes"));
}

TEST_F(Loading, InnerBlocksHaveTheirOwnRegisters) {
  ASSERT_EQ(run("mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 2; } st.b32 [%own], %r0;"), "");
  EXPECT_EQ(at<int>(0), 1);
}

TEST_F(Loading, CallsReachTablesAndLocalArrays) {
  // Odd threads return early with the table's entry, and even ones with twice that.
  const std::string definitions = R"(
    .global .align 4 .s32 table[4] = {10, -20, 30, 40};
    .func (.param .b32 result) lookup(.param .b32 index) {
      .local .align 4 .b8 depot[8];
      .reg .b32 i, v;  .reg .b64 a;  .reg .pred odd;
      ld.param.b32 i, [index];
      mov.b64 a, table;
      mad.wide.u32 a, i, 4, a;
      ld.global.nc.b32 v, [a];
      st.local.b32 [depot+4], v;
      st.param.b32 [result], v;
      and.b32 i, i, 1;
      setp.eq.b32 odd, i, 1;
      @odd ret;
      cvta.local.u64 a, depot;
      ld.b32 i, [a+4];
      add.s32 v, v, i;
      st.param.b32 [result], v;
      ret;
    })";
  const std::string body = R"({
      .param .b32 in;  .param .b32 out;
      st.param.b32 [in], %t;
      call.uni (out), lookup, (in);
      ld.param.b32 %r0, [out];
    }
    st.global.b32 [%own], %r0;)";
  options.block[0] = 4;
  ASSERT_EQ(run(body, definitions), "");
  EXPECT_THAT((at<std::array<int, 4>>(0)), ElementsAre(20, -20, 60, 40));
}

}  // namespace
}  // namespace meshwright::ptx
