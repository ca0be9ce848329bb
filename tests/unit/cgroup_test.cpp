#include <gtest/gtest.h>

#include "core/environment.hpp"
#include "scratch.hpp"

namespace fmoe {
namespace {

TEST(Cgroup, TheTightestAncestorLimitsTheCores) {
  const Scratch host;
  EXPECT_EQ(cgroup_cores(host.root), std::nullopt);
  host.add("proc/self/cgroup", "0::/jobs/mine\n");
  host.add("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(host.root), std::nullopt);
  host.add("sys/fs/cgroup/jobs/cpu.max", "350000 100000\n");
  EXPECT_EQ(cgroup_cores(host.root), 3);
  host.add("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(cgroup_cores(host.root), 1);
}

TEST(Cgroup, TheFirstVersionIsRead) {
  const Scratch host;
  host.add("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  host.add("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  host.add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cores(host.root), std::nullopt);
  host.add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "600000\n");
  EXPECT_EQ(cgroup_cores(host.root), 6);
}

TEST(Cgroup, MemoryInUseIsNotAvailableButCachedFilesAre) {
  const Scratch host;
  EXPECT_EQ(available_host_memory(host.root), std::nullopt);
  host.add("proc/meminfo", "MemAvailable: 100 kB\n");
  host.add("proc/self/cgroup", "0::/jobs/mine\n");
  host.add("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  host.add("sys/fs/cgroup/jobs/mine/memory.current", "500\n");
  EXPECT_EQ(available_host_memory(host.root), 102400U);
  host.add("sys/fs/cgroup/jobs/mine/memory.max", "4000\n");
  EXPECT_EQ(available_host_memory(host.root), 3500U);
  host.add("sys/fs/cgroup/jobs/memory.max", "9000\n");
  host.add("sys/fs/cgroup/jobs/memory.current", "8900\n");
  EXPECT_EQ(available_host_memory(host.root), 100U) << "a neighbour fills the larger group";
  host.add("sys/fs/cgroup/jobs/memory.stat", "file 3200\nshmem 2000\ninactive_file 1000\nactive_file 200\n");
  EXPECT_EQ(available_host_memory(host.root), 1300U) << "shared memory cannot be dropped";
}

TEST(Cgroup, TheFirstVersionCountsItsChildrensCachedFiles) {
  const Scratch host;
  host.add("proc/meminfo", "MemAvailable: 100 kB\n");
  host.add("proc/self/cgroup", "4:memory:/job\n0::/\n");
  host.add("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
  host.add("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "3000\n");
  host.add("sys/fs/cgroup/memory/job/memory.stat",
           "inactive_file 1\ntotal_inactive_file 700\ntotal_active_file 50\n");
  EXPECT_EQ(available_host_memory(host.root), 102400U);
  host.add("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4000\n");
  EXPECT_EQ(available_host_memory(host.root), 1750U);
}

TEST(Cgroup, CountersThatDisagreeStayWithinTheLimit) {
  const Scratch host;
  host.add("proc/meminfo", "MemAvailable: 100 kB\n");
  host.add("sys/fs/cgroup/memory.max", "4000\n");
  host.add("sys/fs/cgroup/memory.current", "5000\n");
  EXPECT_EQ(available_host_memory(host.root), 0U);
  host.add("sys/fs/cgroup/memory.stat", "active_file -9\ninactive_file 6000\n");
  EXPECT_EQ(available_host_memory(host.root), 4000U);
}

}  // namespace
}  // namespace fmoe
