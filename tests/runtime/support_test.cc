#include <cmath>
#include <set>

#include "runtime/support/half.h"
#include "runtime/support/host.h"
#include "runtime/support/json_text.h"
#include "runtime/support/thread_pool.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

TEST(ThreadPool, DoesEachIndexOnce) {
  for (bool spin : {false, true}) {
    const auto pool = ThreadPool::create(3, spin).value();
    for (int count = 0; count < 50; ++count) {
      std::vector<int> visits(count);
      pool->forEach(count, [&](int64_t index, int) { ++visits[index]; });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
    }
  }
}

TEST(ThreadPool, CallerIsThreadZero) {
  std::vector<std::thread::id> ids(3);
  ThreadPool::create(3, false).value()->onEveryThread(
      [&](int thread) { ids[thread] = std::this_thread::get_id(); });
  EXPECT_EQ(ids[0], std::this_thread::get_id());
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 3);
}

TEST(Host, ObeysTheTightestControlGroup) {
  const TemporaryFolder root;
  const int unlimited = usableCores(root.path());
  EXPECT_EQ(availableMemory(root.path()), std::nullopt);
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  4000 kB\nSwapFree: 1000 kB\n");
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/task/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  EXPECT_EQ(usableCores(root.path()), unlimited);
  EXPECT_EQ(availableMemory(root.path()), 5000 * 1024);
  root.write("sys/fs/cgroup/job/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/job/memory.max", "12345\n");
  EXPECT_EQ(usableCores(root.path()), 1);
  EXPECT_EQ(availableMemory(root.path()), 12345);
  root.write("sys/fs/cgroup/job/memory.stat", "anon 2000\nfile 9000\nshmem 300\n");
  EXPECT_EQ(availableMemory(root.path()), 10045);

  root.write("proc/self/cgroup", "4:memory:/\n2:cpu,cpuacct:/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "777\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(usableCores(root.path()), unlimited);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(usableCores(root.path()), 1);
  EXPECT_EQ(availableMemory(root.path()), 777);
  root.write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_cache 50\ntotal_rss 700\n");
  EXPECT_EQ(availableMemory(root.path()), 77);
}

// The expected texts are those of Python's json.dumps.
TEST(JsonText, NumbersKeepEveryBit) {
  const std::pair<double, std::string_view> cases[] = {{0.1F, "0.10000000149011612"},
                                                       {3, "3.0"},
                                                       {1e-7, "1e-07"},
                                                       {NAN, "NaN"},
                                                       {INFINITY, "Infinity"},
                                                       {-INFINITY, "-Infinity"}};
  for (const auto& [value, expected] : cases) {
    std::string text;
    appendJsonNumber(text, value);
    EXPECT_EQ(text, expected);
  }
}

TEST(BFloat16, RoundsTiesToEven) {
  EXPECT_EQ(BFloat16(257), 256);
  EXPECT_EQ(BFloat16(259), 260);
  EXPECT_EQ(BFloat16(257.5), 258);
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(std::bit_cast<float>(0x7f800001)))));
}

}  // namespace
}  // namespace meshwright
