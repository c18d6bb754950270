#include <gtest/gtest.h>

TEST(EmulatedGpu, IsBuilt) { GTEST_SKIP() << "this build has no CUDA toolkit"; }
