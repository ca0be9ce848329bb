#include "probes/binary/decompress.hpp"
#include "probes/binary/device_code.hpp"

namespace fmoe {
namespace {

constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";
constexpr std::string_view kPackedBundleMagic = "CCOB";
constexpr size_t kBundleIndexBytes = 8192;
// Every source file of a library is built for the same targets, and unpacking each costs a millisecond.
constexpr int kMostBundles = 16;

// After the magic: a count, then for each entry its offset, its size, and a name such as
// hipv4-amdgcn-amd-amdhsa--gfx942:xnack-. Returns where the bundle ends.
uint64_t read_bundle_index(std::string_view index, DeviceCode& code) {
  if (!index.starts_with(kBundleMagic)) throw Unreadable("a damaged offload bundle");
  std::set<std::string> unit;
  size_t at = kBundleMagic.size() + 8;
  uint64_t end = at;
  for (auto left = word_at<uint64_t>(index, kBundleMagic.size()); left > 0; --left) {
    const auto length = word_at<uint64_t>(index, at + 16);
    if (length > index.size() - at - 24) throw Unreadable("a damaged entry in an offload bundle");
    const std::string_view name = index.substr(at + 24, length);
    const size_t target = std::min(name.find("gfx"), name.find("amdgcnspirv"));
    if (target != std::string::npos) unit.emplace(name.substr(target, name.find(':', target) - target));
    end = std::max(end, word_at<uint64_t>(index, at) + word_at<uint64_t>(index, at + 8));
    at += 24 + length;
  }
  if (!unit.empty()) code.units.insert(unit);
  return end;
}

// After the magic: a version, a method, sizes whose width depends on the version, and a hash. Returns where
// it ends, or zero for the first version, which does not say.
uint64_t read_packed_bundle(const Bytes& bytes, uint64_t offset, DeviceCode& code) {
  constexpr size_t kFirstBlockBytes = 160 << 10;
  const std::string stored = bytes.at(offset, kFirstBlockBytes);
  const auto version = word_at<uint16_t>(stored, 4);
  if (version < 1 || version > 3) throw Unreadable("an offload bundle of an unknown version");
  const size_t header = version == 1 ? 20 : (version == 2 ? 24 : 32);
  const Packing packing = word_at<uint16_t>(stored, 6) == 0 ? Packing::zlib : Packing::zstd;
  read_bundle_index(
      decompress_start(packing, std::string_view(stored).substr(std::min(header, stored.size())),
                       kBundleIndexBytes),
      code);
  return version == 1 ? 0 : (version == 2 ? word_at<uint32_t>(stored, 8) : word_at<uint64_t>(stored, 8));
}

}  // namespace

DeviceCode read_hip_bundles(const Bytes& bytes, Extent section) {
  DeviceCode code;
  uint64_t at = 0;
  for (int bundles = 0; bundles < kMostBundles && at < section.size; ++bundles) {
    // Each starts on a page. ROCm's multi-architecture wheels leave only zeros, and ship the code apart.
    const size_t padding = bytes.at(section.offset + at, kBundleIndexBytes).find_first_not_of('\0');
    if (padding >= section.size - at) break;
    at += padding;
    const std::string index = bytes.at(section.offset + at, kBundleIndexBytes);
    const uint64_t size = index.starts_with(kPackedBundleMagic)
                              ? read_packed_bundle(bytes, section.offset + at, code)
                              : read_bundle_index(index, code);
    if (size == 0 || size > section.size - at) break;
    at += size;
  }
  return code;
}

}  // namespace fmoe
