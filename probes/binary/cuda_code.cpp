#include <fmt/format.h>

#include "probes/binary/decompress.hpp"
#include "probes/binary/device_code.hpp"

namespace fmoe {
namespace {

// A fat binary: magic, version, header size (16 bits at 6), size of its entries (64 bits at 8).
constexpr uint32_t kFatBinaryMagic = 0xBA55ED50;
constexpr size_t kFatHeaderBytes = 16;
constexpr size_t kEntryHeaderBytes = 64;
constexpr int kMostEntries = 100'000;

// One cubin or PTX text.
struct FatEntry {
  FatEntry(const Bytes& bytes, uint64_t offset) : FatEntry(bytes.at(offset, kEntryHeaderBytes), offset) {}
  FatEntry(const std::string& header, uint64_t offset)
      : kind(word_at<uint16_t>(header, 0)),
        payload{offset + word_at<uint32_t>(header, 4), word_at<uint64_t>(header, 8)},
        compressed_size(word_at<uint32_t>(header, 16)),
        isa(fmt::format("{}.{}", word_at<uint16_t>(header, 26), word_at<uint16_t>(header, 24))),
        arch(word_at<uint32_t>(header, 28)),
        flags(word_at<uint64_t>(header, 40)),
        full_size(word_at<uint64_t>(header, 56)) {}

  bool has(int bit) const { return (flags >> bit & 1) != 0; }
  std::string number() const { return fmt::format("{}{}", arch, has(20) ? "a" : (has(21) ? "f" : "")); }

  uint16_t kind;  // 1 is PTX, and 2 a cubin.
  Extent payload;
  uint32_t compressed_size;
  std::string isa;
  uint32_t arch;
  uint64_t flags;
  uint64_t full_size;
};

std::string compiler_of(const Bytes& bytes, const FatEntry& cubin) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const bool packed = cubin.has(13) || cubin.has(15);
  const std::string stored =
      bytes.at(cubin.payload.offset,
               std::min<uint64_t>(packed ? cubin.compressed_size : cubin.payload.size, kMostBytes));
  if (!packed) return cuda_release_in(stored);
  return cuda_release_in(decompress_start(cubin.has(15) ? Packing::zstd : Packing::lz4, stored,
                                          std::min<uint64_t>(cubin.full_size, kMostBytes)));
}

}  // namespace

std::string cuda_release_in(std::string_view text) {
  constexpr std::string_view kBanner = "tools, release ";
  for (size_t at = text.find(kBanner); at != std::string::npos; at = text.find(kBanner, at + 1)) {
    const std::string_view rest = text.substr(at + kBanner.size(), 24);
    const size_t mark = rest.find(", V");
    if (mark == std::string::npos) continue;
    const std::string_view version =
        rest.substr(mark + 3, rest.find_first_not_of("0123456789.", mark + 3) - mark - 3);
    if (!version.empty()) return std::string(version);
  }
  return "";
}

DeviceCode read_cuda_fat_binaries(const Bytes& bytes, Extent section) {
  DeviceCode code;
  int steps = 0;
  int cubins_opened = 0;
  const auto count_step = [&] {
    if (++steps > kMostEntries) throw Unreadable("too many entries in its fat binaries");
  };
  for (uint64_t at = 0; at < section.size && section.size - at >= kFatHeaderBytes; count_step()) {
    const std::string header = bytes.at(section.offset + at, kFatHeaderBytes);
    // The linker pads between them.
    if (word_at<uint64_t>(header, 0) == 0) {
      at += 8;
      continue;
    }
    const uint64_t first = at + word_at<uint16_t>(header, 6);
    const auto size = word_at<uint64_t>(header, 8);
    if (word_at<uint32_t>(header, 0) != kFatBinaryMagic || first < at + kFatHeaderBytes ||
        first > section.size || size > section.size - first)
      throw Unreadable("a damaged fat binary");
    std::set<std::string> unit;
    for (uint64_t next = first; next < first + size; count_step()) {
      const FatEntry entry(bytes, section.offset + next);
      const uint64_t start = entry.payload.offset - section.offset;
      if (start <= next || start > first + size || entry.payload.size > first + size - start)
        throw Unreadable("a damaged entry in a fat binary");
      if (entry.kind == 1) unit.insert(fmt::format("compute_{}/{}", entry.number(), entry.isa));
      if (entry.kind == 2) unit.insert("sm_" + entry.number());
      if (entry.kind == 2 && code.nvcc.empty() && cubins_opened++ < 3) code.nvcc = compiler_of(bytes, entry);
      next = start + entry.payload.size;
    }
    if (!unit.empty()) code.units.insert(unit);
    at = (first + size + 7) / 8 * 8;
  }
  return code;
}

}  // namespace fmoe
