#include <bit>
#include <cmath>

#include "tests/emulator/ptx/test/fixture.h"

namespace meshwright::ptx {
namespace {

class Arithmetic : public KernelTest {
 public:
  // Each runs `code`, and returns what it leaves in the first register of one size.
  template <typename T>
  T result(const std::string& code, const std::string& store) {
    EXPECT_EQ(run(code + "; " + store), "");
    return at<T>(0);
  }
  int16_t half(const std::string& code) { return result<int16_t>(code, "st.b16 [%base], %h0;"); }
  int32_t word(const std::string& code) { return result<int32_t>(code, "st.b32 [%base], %r0;"); }
  int64_t wide(const std::string& code) { return result<int64_t>(code, "st.b64 [%base], %d0;"); }
  float single(const std::string& code) { return std::bit_cast<float>(word(code)); }
  double dual(const std::string& code) { return std::bit_cast<double>(wide(code)); }
  bool holds(const std::string& code) { return word(code + "; selp.b32 %r0, 1, 0, %p0"); }
};

TEST_F(Arithmetic, IntegersWrapAtTheirWidth) {
  EXPECT_EQ(half("add.s16 %h0, 32767, 1"), INT16_MIN);
  EXPECT_EQ(wide("add.s32 %r0, -1, 3; cvt.u64.u32 %d0, %r0"), 2);
  EXPECT_EQ(word("mad.lo.s32 %r0, 65536, 65537, -5"), 65531);
  EXPECT_EQ(word("abs.s32 %r0, -7"), 7);
  EXPECT_EQ(word("min.s32 %r0, -1, 1"), -1);
  EXPECT_EQ(word("min.u32 %r0, -1, 1"), 1);
}

TEST_F(Arithmetic, WideProductsFollowTheSign) {
  EXPECT_EQ(wide("mul.wide.s32 %d0, -2, 3"), -6);
  EXPECT_EQ(wide("mul.wide.u32 %d0, -1, 2"), 0x1fffffffe);
  EXPECT_EQ(word("mul.hi.s32 %r0, -2, 3"), -1);
  EXPECT_EQ(word("mul.hi.u32 %r0, -2, 3"), 2);
  EXPECT_EQ(wide("mul.hi.u64 %d0, -1, 10"), 9);
}

TEST_F(Arithmetic, DivisionTruncatesAndNeverTraps) {
  EXPECT_EQ(word("div.s32 %r0, -7, 2"), -3);
  EXPECT_EQ(word("rem.s32 %r0, -7, 2"), -1);
  EXPECT_EQ(half("div.u16 %h0, -1, 2"), 32767);
  EXPECT_EQ(wide("div.s64 %d0, -9223372036854775808, -1"), INT64_MIN);
  EXPECT_EQ(run("rem.u32 %r0, 1, 0;"), "");
}

TEST_F(Arithmetic, ShiftsClampTheirCount) {
  EXPECT_EQ(word("shl.b32 %r0, 1, 32"), 0);
  EXPECT_EQ(word("shr.s32 %r0, -8, 99"), -1);
  EXPECT_EQ(word("shr.u32 %r0, -8, 28"), 15);
  EXPECT_EQ(word("shf.l.wrap.b32 %r0, 0xa0000000, 0x1, 36"), 0x1a);
  EXPECT_EQ(word("shf.r.clamp.b32 %r0, 5, 6, 36"), 6);
}

TEST_F(Arithmetic, BitFields) {
  EXPECT_EQ(word("bfe.u32 %r0, 0xabcd, 4, 8"), 0xbc);
  EXPECT_EQ(word("bfe.s32 %r0, 0xabcd, 4, 8"), 0xbc - 256);
  EXPECT_EQ(word("bfi.b32 %r0, 0x123, 0xffff, 4, 8"), 0xf23f);
  EXPECT_EQ(word("prmt.b32 %r0, 0x33221180, 0x77665544, 0x1874"), 0x11ff7744);
  EXPECT_EQ(word("clz.b64 %r0, 255"), 56);
  EXPECT_EQ(word("popc.b32 %r0, -1"), 32);
  EXPECT_EQ(wide("mov.b64 %d0, {-1, 2}"), 0x2ffffffff);
  EXPECT_EQ(word("mov.b64 {_, %r0}, 0x700000001"), 7);
}

TEST_F(Arithmetic, CarriesChain) {
  EXPECT_EQ(word("add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0"), 6);
  EXPECT_EQ(word("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 1"), 3);
  // (2^32 - 1)^2 + (2^32 - 1) is 2^64 - 2^32.
  EXPECT_EQ(word("mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0"), -1);
}

TEST_F(Arithmetic, FloatsRoundAsTold) {
  const std::string operands = ".f32 %r0, 0f3F800000, 0f30800000";  // 1 and 2^-30.
  EXPECT_EQ(single("add.rp" + operands), 1 + 0x1p-23);
  EXPECT_EQ(single("sub.rz" + operands), 1 - 0x1p-24);
  EXPECT_EQ(single("sub.rn" + operands), 1);
  EXPECT_EQ(single("fma.rm.f32 %r0, 0f30800000, 0fB0800000, 0f3F800000"), 1 - 0x1p-24);
  // (1 + 2^-23)^2 - (1 + 2^-22) survives only with a single rounding.
  EXPECT_EQ(single("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002"), 0x1p-46);
  EXPECT_EQ(dual("div.rn.f64 %d0, 0d3FF0000000000000, 0d4008000000000000"), 1.0 / 3);
}

TEST_F(Arithmetic, FloatModifiers) {
  EXPECT_EQ(single("ex2.approx.f32 %r0, 0fC3020000"), 0x1p-130);
  EXPECT_EQ(single("ex2.approx.ftz.f32 %r0, 0fC3020000"), 0);
  EXPECT_EQ(single("add.sat.f32 %r0, 0f3F800000, 0f3F800000"), 1);
  EXPECT_EQ(single("copysign.f32 %r0, 0fBF800000, 0f40000000"), -2);
  EXPECT_EQ(single("max.f32 %r0, 0f7FC00000, 0f40000000"), 2);
  EXPECT_TRUE(std::isnan(single("max.NaN.f32 %r0, 0f40000000, 0f7FC00000")));
  EXPECT_TRUE(std::signbit(single("min.f32 %r0, 0f00000000, 0f80000000")));
}

TEST_F(Arithmetic, Comparisons) {
  EXPECT_TRUE(holds("setp.lt.s32 %p0, -1, 0"));
  EXPECT_FALSE(holds("setp.lt.u32 %p0, -1, 0"));
  EXPECT_FALSE(holds("setp.ne.f32 %p0, 0f7FC00000, 0f00000000"));
  EXPECT_TRUE(holds("setp.geu.f32 %p0, 0f7FC00000, 0f00000000"));
  EXPECT_FALSE(holds("setp.eq.b16 %p1, 1, 1; not.pred %p0, %p1"));
}

TEST_F(Arithmetic, Conversions) {
  EXPECT_EQ(wide("cvt.s64.s8 %d0, 0x1ff"), -1);
  EXPECT_EQ(half("cvt.sat.u8.s32 %h0, 300"), 255);
  EXPECT_EQ(word("cvt.rni.s32.f32 %r0, 0f40200000"), 2);  // 2.5
  EXPECT_EQ(word("cvt.rzi.s32.f32 %r0, 0fC0200000"), -2);
  EXPECT_EQ(single("cvt.rmi.f32.f32 %r0, 0fC0200000"), -3);
  EXPECT_EQ(word("cvt.rzi.s32.f32 %r0, 0f7F800000"), INT32_MAX);
  EXPECT_EQ(word("cvt.rzi.u32.f32 %r0, 0fC0200000"), 0);
  EXPECT_EQ(single("cvt.rn.f32.u64 %r0, -1"), 0x1p64);
  EXPECT_EQ(single("cvt.rz.f32.s32 %r0, 16777219"), 16777218);
  EXPECT_EQ(single("cvt.rn.f32.f64 %r0, 0d3FD5555555555555"), 1.0F / 3);
  EXPECT_EQ(half("cvt.rn.f16.f32 %h0, 0f3FC00000"), 0x3e00);
  EXPECT_EQ(single("cvt.f32.bf16 %r0, 0x3fc0"), 1.5);
}

}  // namespace
}  // namespace meshwright::ptx
