#include <gtest/gtest.h>

#include "probes/host/host.hpp"
#include "probes/host/libraries.hpp"
#include "probes/host/site_packages.hpp"
#include "runtime/hip/kfd.hpp"
#include "scratch.hpp"

namespace fmoe {
namespace {

// Paths are as that host spells them.
struct StagedHost : Scratch {
  std::string add(const std::string& path, const std::string& text = "") const {
    Scratch::add(path, text);
    return "/" + path;
  }
  template <typename Read>
  auto read(Read reader, const std::vector<std::string>& python_path = {"/site"}) const {
    const Tree tree(root);
    return reader(Installation{tree, {}, tree, python_path});
  }
};

TEST(Gpus, ACardWithNoDriverIsStillPresent) {
  const Scratch host;
  host.add("sys/bus/pci/devices/0000:01:00.1/vendor", "0x10de\n");
  host.add("sys/bus/pci/devices/0000:01:00.1/class", "0x040300\n");
  EXPECT_FALSE(probe_gpus(Tree(host.root)).nvidia_present) << "an audio function is no GPU";
  host.add("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n");
  host.add("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n");
  EXPECT_TRUE(probe_gpus(Tree(host.root)).nvidia_present);
}

TEST(Gpus, OnlyADeliberateMaskHidesEverything) {
  EXPECT_TRUE(hiding_mask({{"CUDA_VISIBLE_DEVICES", ""}}, "cuda"));
  EXPECT_TRUE(hiding_mask({{"ROCR_VISIBLE_DEVICES", "-1"}}, "hip"));
  EXPECT_FALSE(hiding_mask({{"ROCR_VISIBLE_DEVICES", "-1"}}, "cuda"));
  EXPECT_FALSE(hiding_mask({{"CUDA_VISIBLE_DEVICES", "all"}}, "cuda"));
}

TEST(Libraries, TheWheelsNvrtcComesFirstAndLoopsEnd) {
  const StagedHost host;
  host.add("etc/ld.so.conf", "include ld.so.conf.d/*.conf\n");
  host.add("etc/ld.so.conf.d/a.conf", "include /etc/ld.so.conf\r\n/opt/lib # ours\r\n");
  const std::vector<std::string> expected = {
      host.add("site/nvidia/cu13/lib/libnvrtc.so.13"), host.add("site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
      host.add("opt/lib/libnvrtc.so.12.4"), host.add("usr/local/cuda-11.8/lib64/libnvrtc.so.11.2")};
  fs::create_symlink("libnvrtc.so.12.4", host.root / "opt/lib/libnvrtc.so.12");
  EXPECT_EQ(host.read(find_nvrtc), expected);
}

TEST(Python, PackagesHaveNormalisedNamesAndTheFirstWins) {
  const StagedHost host;
  host.add("a/Triton_Kernels-1.0+git.a.dist-info/METADATA");
  host.add("a/freetoken.egg-info/PKG-INFO", "Name: freetoken\r\nVersion: 0.1.2\r\n");
  host.add("b/freetoken-9.dist-info/METADATA");
  host.add("b/transformer-engine-cu12-2.17.0.dist-info/METADATA");
  host.add("b/vllm-0.9-py3.12.egg-info/PKG-INFO");
  Variables versions;
  for (const auto& [name, package] : host.read(installed_packages, {"/a", "/b"}))
    versions[name] = package.version;
  EXPECT_EQ(versions, (Variables{{"freetoken", "0.1.2"},
                                 {"transformer-engine-cu12", "2.17.0"},
                                 {"triton-kernels", "1.0+git.a"},
                                 {"vllm", "0.9"}}));
}

TEST(Fingerprint, LeavesOutOurExports) {
  const Variables before = fingerprint_parts({}, {"FREETOKEN_MOE_ALIGN_IMPL"});
  setenv("FREETOKEN_MOE_ALIGN_IMPL", "torch", 1);
  EXPECT_EQ(fingerprint_parts({}, {"FREETOKEN_MOE_ALIGN_IMPL"}), before);
  EXPECT_NE(fingerprint_parts({}, {}), before);
  unsetenv("FREETOKEN_MOE_ALIGN_IMPL");
}

TEST(Hip, IsFoundAsTheUsersProcessWouldFindIt) {
  const StagedHost host;
  const auto runtime = [&] { return host.read(find_hip).runtime; };
  EXPECT_EQ(runtime(), "");
  for (const char* path :
       {"opt/rocm-6.4.1/lib/libamdhip64.so.6", "opt/rocm-10.0/core-10.0/lib/libamdhip64.so.7",
        "opt/rocm/lib/libamdhip64.so.7", "usr/lib64/libamdhip64.so.5", "usr/lib64/libamdhip64.so.6",
        "site/_rocm_sdk_core/lib/libamdhip64.so.7", "site/torch/lib/libamdhip64.so"}) {
    const fs::path better = host.add(path);
    EXPECT_EQ(runtime(), better);
  }
}

TEST(Hip, TakesItsCompilerAndVersionFromItsOwnInstallation) {
  const StagedHost host;
  host.add("usr/lib64/libhiprtc.so.6");
  host.add("opt/rocm/lib/libamdhip64.so.7");
  host.add("opt/rocm/.info/version", "7.2.4-93\n");
  EXPECT_TRUE(host.read(find_hip).compilers.empty());
  const std::string own = host.add("opt/rocm/lib/libhiprtc.so.7");
  EXPECT_EQ(host.read(find_hip).compilers, std::vector{own});
  EXPECT_EQ(host.read(find_hip).rocm_version, "7.2.4-93");
  EXPECT_EQ(rocm_version_of_hip("7.14.60850"), "7.14");
  EXPECT_EQ(rocm_version_of_hip("7.17.1"), "10.2");
}

TEST(Hip, AProcessWithAQueueMakesItsGpuBusy) {
  const Scratch host;
  host.add("sys/class/kfd/kfd/topology/nodes/1/properties", "location_id 49920\ndomain 0\n");
  host.add("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "4242\n");
  host.add("sys/class/kfd/kfd/proc/0/queues/0/gpuid", "4242");
  host.add("sys/class/kfd/kfd/proc/00/queues/0/gpuid", "7");
  EXPECT_EQ(hip::compute_processes(host.root), (std::map<std::string, int>{{"0000:c3:00.0", 1}}));
}

}  // namespace
}  // namespace fmoe
