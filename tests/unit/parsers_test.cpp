// The parsers of binary files: what they are given, they give back, and damage gives Unreadable or an answer.

#include "../fuzz/parsers.hpp"

#include <zlib.h>
#include <zstd.h>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "core/random.hpp"
#include "probes/facts/code_fit.hpp"
#include "probes/facts/masks.hpp"
#include "probes/facts/nvidia_targets.hpp"

namespace fmoe {
namespace {

template <typename... Words>
std::string packed_words(Words... words) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&words), sizeof words), ...);
  return bytes;
}

struct BuiltCode {
  std::string bytes;
  DeviceCode code;
};

BuiltCode random_fat_binaries(Random& random) {
  BuiltCode built;
  for (int binaries = random.between(1, 4); binaries > 0; --binaries) {
    std::string entries;
    std::set<std::string> unit;
    for (int left = random.between(1, 5); left > 0; --left) {
      const auto kind = static_cast<uint16_t>(random.between(1, 2));
      const auto minor = static_cast<uint16_t>(random.below(9));
      const uint32_t arch = random.between(60, 121);
      const int suffix = random.below(3);
      const uint32_t header = 64 + 8 * random.below(5);
      const uint64_t payload = 8 * random.below(20);
      entries += packed_words(kind, uint16_t{0x101}, header, payload, uint64_t{0}, minor, uint16_t{8}, arch,
                              uint64_t{0}, uint64_t{1} * suffix << 20);
      entries.append(header - 48 + payload, '\0');
      const std::string number = fmt::format("{}{}", arch, std::array{"", "a", "f"}.at(suffix));
      unit.insert(kind == 2 ? "sm_" + number : fmt::format("compute_{}/8.{}", number, minor));
    }
    built.bytes += packed_words(0xBA55ED50U, uint16_t{1}, uint16_t{16}, entries.size()) + entries;
    built.bytes.append(8 * random.below(3), '\0');
    built.code.units.insert(unit);
  }
  return built;
}

std::string packed_bundle(const std::string& plain, int version, bool with_zstd) {
  std::string stored(plain.size() + 256, '\0');
  uLongf size = stored.size();
  if (with_zstd) {
    size = ZSTD_compress(stored.data(), size, plain.data(), plain.size(), 1);
  } else {
    compress(reinterpret_cast<Bytef*>(stored.data()), &size, reinterpret_cast<const Bytef*>(plain.data()),
             plain.size());
  }
  const std::string sizes = version == 2 ? packed_words(static_cast<uint32_t>(24 + size), 0U)
                                         : packed_words(32 + size, plain.size());
  return "CCOB" + packed_words(static_cast<uint16_t>(version), static_cast<uint16_t>(with_zstd)) + sizes +
         "hashhash" + stored.substr(0, size);
}

BuiltCode random_bundles(Random& random) {
  BuiltCode built;
  for (int bundles = random.between(1, 3); bundles > 0; --bundles) {
    const uint64_t count = random.between(1, 4);
    std::string plain = "__CLANG_OFFLOAD_BUNDLE__" + packed_words(count);
    std::set<std::string> unit;
    for (uint64_t i = 0; i < count; ++i) {
      const std::string target =
          std::array{"gfx90a", "gfx942", "gfx1100", "gfx11-generic"}.at(random.below(4));
      const std::string name = "hipv4-amdgcn-amd-amdhsa--" + target + (random.below(2) == 0 ? ":xnack-" : "");
      plain += packed_words(400 + 10 * i, uint64_t{10}, name.size()) + name;
      unit.insert(target);
    }
    plain.resize(400 + 10 * count, 'x');
    const int version = random.between(1, 3);
    built.bytes += version == 1 ? plain : packed_bundle(plain, version, random.below(2) == 0);
    built.bytes.append(random.below(4096), '\0');
    built.code.units.insert(unit);
  }
  return built;
}

TEST(DeviceCode, EveryTargetThatWasBuiltIsFound) {
  Random random(0);
  for (int round = 0; round < 200; ++round) {
    const BuiltCode cuda = random_fat_binaries(random);
    EXPECT_EQ(
        read_cuda_fat_binaries(MemoryBytes("before" + cuda.bytes + "after"), {6, cuda.bytes.size()}).units,
        cuda.code.units);
    const BuiltCode hip = random_bundles(random);
    EXPECT_EQ(read_hip_bundles(MemoryBytes("before" + hip.bytes + "after"), {6, hip.bytes.size()}).units,
              hip.code.units);
  }
}

TEST(DeviceCode, AFatBinaryThatIsCutShortIsUnreadable) {
  Random random(1);
  const std::string bytes = random_fat_binaries(random).bytes;
  EXPECT_THROW(read_cuda_fat_binaries(MemoryBytes(bytes), {0, 70}), Unreadable);
  EXPECT_THROW(read_cuda_fat_binaries(MemoryBytes(bytes.substr(0, 30)), {0, bytes.size()}), Unreadable);
}

TEST(Parsers, DamageIsRefusedOrRead) {
  Random random(2);
  const std::string program = read_file("/bin/true");
  const std::string cache = try_read_file("/etc/ld.so.cache").value_or("none");
  int refused = 0;
  constexpr int kRounds = 600;
  for (int round = 0; round < kRounds; ++round) {
    const int parser = round % 4;
    std::string bytes =
        std::array{random_fat_binaries(random).bytes, random_bundles(random).bytes, cache, program}.at(
            parser);
    if (random.below(3) == 0) bytes.resize(random.between(1, static_cast<int>(bytes.size())));
    for (int i = random.below(8); i > 0; --i)
      bytes[random.below(std::min(static_cast<int>(bytes.size()), 200))] = static_cast<char>(random.next());
    refused += parse_as(parser, bytes) ? 0 : 1;
  }
  EXPECT_GT(refused, kRounds / 10);
  EXPECT_LT(refused, kRounds * 9 / 10);
}

TEST(Parsers, NoTextInAHostFileThrows) {
  constexpr std::array kPieces = {"\n",
                                  " ",
                                  ":",
                                  "=",
                                  "/",
                                  "..",
                                  "'",
                                  ",",
                                  "-1",
                                  "0",
                                  "99999999999999999999",
                                  "\xff",
                                  "include ",
                                  "size=",
                                  " /dev/shm ",
                                  "MemTotal:",
                                  "Max locked memory ",
                                  "GPU-",
                                  "gfx_target_version ",
                                  "__version__",
                                  "Requires-Dist:triton==",
                                  "MAPPING"};
  Random random(4);
  for (int round = 0; round < 300; ++round) {
    std::string input(1, static_cast<char>(random.between(128, 255)));
    for (int left = random.below(12); left > 0; --left) input += kPieces.at(random.below(kPieces.size()));
    EXPECT_NO_THROW(LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size()))
        << input;
  }
}

TEST(LoaderCache, FindsLibc) {
  const std::optional<std::string> cache = try_read_file("/etc/ld.so.cache");
  if (!cache) GTEST_SKIP() << "this system has no ld.so.cache";
  EXPECT_TRUE(fs::exists(look_up_in_cache(*cache, "libc.so.6").value_or("")));
  EXPECT_EQ(look_up_in_cache(*cache, "libnothing.so.0"), std::nullopt);
}

TEST(CodeFit, FollowsTheVendorsRules) {
  const auto fit = [](const char* code, const char* gpu) {
    const CodeFit found = fit_of({code}, gpu);
    return found.native ? "native" : found.ptx_isa.value_or("none");
  };
  for (const auto& [code, gpu, expected] :
       std::initializer_list<std::array<const char*, 3>>{{"sm_80", "sm_89", "native"},
                                                         {"sm_86", "sm_80", "none"},
                                                         {"sm_80", "sm_90", "none"},
                                                         {"sm_90a", "sm_90", "native"},
                                                         {"sm_100a", "sm_103", "none"},
                                                         {"sm_100f", "sm_103", "native"},
                                                         {"compute_80/8.8", "sm_120", "8.8"},
                                                         {"compute_120/9.0", "sm_75", "none"},
                                                         {"compute_90a/8.8", "sm_100", "none"},
                                                         {"compute_100f/9.0", "sm_120", "none"},
                                                         {"gfx942", "gfx1100", "none"},
                                                         {"gfx11-generic", "gfx1151", "native"},
                                                         {"gfx9-generic", "gfx90a", "none"},
                                                         {"gfx9-4-generic", "gfx950", "native"}})
    EXPECT_EQ(fit(code, gpu), expected) << code << " on " << gpu;
}

TEST(NvidiaTargets, NamesAndIdsAgree) {
  for (const auto& [model, id, target] : std::initializer_list<std::array<const char*, 3>>{
           {"Tesla T4", "0x1eb8", "sm_75"},
           {"NVIDIA A800 80GB PCIe", "0x20f5", "sm_80"},
           {"NVIDIA A10G", "0x2237", "sm_86"},
           {"NVIDIA RTX A1000 Laptop GPU", "0x25b9", "sm_86"},
           {"NVIDIA L40S", "0x26b9", "sm_89"},
           {"NVIDIA RTX 5000 Ada Generation", "0x26b2", "sm_89"},
           {"NVIDIA H100 80GB HBM3", "0x2330", "sm_90"},
           {"NVIDIA B200", "0x2901", "sm_100"},
           {"NVIDIA GeForce RTX 5090", "0x2b85", "sm_120"}}) {
    EXPECT_EQ(target_of_model(model), target) << model;
    EXPECT_EQ(target_of_pci_device(id), target) << model;
  }
  EXPECT_EQ(ptx_isa_of_driver("570.133.20"), "8.7");
  EXPECT_EQ(ptx_isa_of_driver("900.1"), std::nullopt);
}

TEST(Masks, TwoComposeAsIndexingDoes) {
  Random random(3);
  for (int round = 0; round < 300; ++round) {
    std::vector<size_t> devices = {0, 1, 2, 3, 4, 5, 6, 7};
    std::vector<size_t> expected = devices;
    Json facts;
    bool dangles = false;
    for (int mask = 0; mask < 2; ++mask) {
      std::vector<size_t> entries = {0, 1, 2, 3, 4, 5, 6, 7, 8};
      random.shuffle(std::span(entries));
      entries.resize(random.between(1, 6));
      apply_mask("MASK", fmt::format("{}", fmt::join(entries, ",")), devices, nullptr, facts);
      const auto stop = std::ranges::find_if(entries, [&](size_t entry) { return entry >= expected.size(); });
      dangles = dangles || stop != entries.end();
      entries.erase(stop, entries.end());
      for (size_t& entry : entries) entry = expected[entry];
      expected = entries;
    }
    EXPECT_EQ(devices, expected);
    EXPECT_EQ(facts.contains("dangling_mask"), dangles);
  }
}

}  // namespace
}  // namespace fmoe
