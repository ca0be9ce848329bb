#include <charconv>

#include <fmt/format.h>

#include "core/text.hpp"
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

// At most `count` bytes from the start of the cubin or the PTX.
std::string start_of(const Bytes& bytes, const FatEntry& entry, size_t count) {
  // zstd gives nothing of a block until it has the whole of it.
  constexpr size_t kLargestBlock = size_t{128} << 10;
  if (!entry.has(13) && !entry.has(15))
    return bytes.at(entry.payload.offset, std::min<uint64_t>(entry.payload.size, count));
  const std::string stored =
      bytes.at(entry.payload.offset, std::min<uint64_t>(entry.compressed_size, count + kLargestBlock));
  return decompress_start(entry.has(15) ? Packing::zstd : Packing::lz4, stored,
                          std::min<uint64_t>(entry.full_size, count));
}

// Calls `visit` with the entries of each source file.
void visit_fat_binaries(const Bytes& bytes, Extent section,
                        const std::function<void(const std::vector<FatEntry>&)>& visit) {
  int steps = 0;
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
    std::vector<FatEntry> entries;
    for (uint64_t next = first; next < first + size; count_step()) {
      const FatEntry& entry = entries.emplace_back(bytes, section.offset + next);
      const uint64_t start = entry.payload.offset - section.offset;
      if (start <= next || start > first + size || entry.payload.size > first + size - start)
        throw Unreadable("a damaged entry in a fat binary");
      next = start + entry.payload.size;
    }
    visit(entries);
    at = (first + size + 7) / 8 * 8;
  }
}

std::set<std::string> targets_of(const std::vector<FatEntry>& entries) {
  std::set<std::string> unit;
  for (const FatEntry& entry : entries) {
    if (entry.kind == 1) unit.insert(fmt::format("compute_{}/{}", entry.number(), entry.isa));
    if (entry.kind == 2) unit.insert("sm_" + entry.number());
  }
  return unit;
}

// "_ZN6marlin6MarlinILi4EEEv" is marlin::Marlin. The runtime's demangler would spell out every template
// argument.
std::string plain_name(std::string_view symbol) {
  if (!symbol.starts_with("_Z")) return std::string(symbol);
  const bool is_nested = symbol.starts_with("_ZN");
  symbol.remove_prefix(std::min(symbol.find_first_of("123456789"), symbol.size()));
  std::vector<std::string> names;
  for (size_t length = 0; is_nested || names.empty();) {
    const auto [end, error] = std::from_chars(symbol.begin(), symbol.end(), length);
    if (error != std::errc()) break;
    symbol.remove_prefix(end - symbol.begin());
    symbol.remove_prefix(names.emplace_back(symbol.substr(0, length)).size());
  }
  return join(names, "::");
}

// Nothing for a source file that has no kernels.
std::optional<std::string> first_kernel_of(const Bytes& bytes, const FatEntry& ptx) {
  constexpr size_t kSearched = size_t{128} << 10;
  constexpr size_t kLongestSymbol = 200;
  constexpr std::string_view kEntry = ".entry ";
  const std::string text = start_of(bytes, ptx, kSearched);
  for (size_t at = text.find(kEntry); at != std::string::npos; at = text.find(kEntry, at + 1)) {
    const std::string symbol = text.substr(at + kEntry.size(), kLongestSymbol);
    // Including CUB adds a kernel that does nothing.
    if (const std::string name = plain_name(symbol.substr(0, symbol.find_first_of("( \n")));
        !name.ends_with("::EmptyKernel"))
      return name;
  }
  const bool is_whole = text.size() < kSearched && text.find(".target ") != std::string::npos;
  return is_whole ? std::nullopt : std::optional<std::string>("");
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
  constexpr size_t kMostCubinBytes = size_t{4} << 20;
  DeviceCode code;
  int cubins_opened = 0;
  visit_fat_binaries(bytes, section, [&](const std::vector<FatEntry>& entries) {
    for (const FatEntry& entry : entries) {
      if (entry.kind == 2 && code.nvcc.empty() && cubins_opened++ < 3)
        code.nvcc = cuda_release_in(start_of(bytes, entry, kMostCubinBytes));
    }
    if (std::set<std::string> unit = targets_of(entries); !unit.empty()) code.units.insert(std::move(unit));
  });
  return code;
}

std::set<std::string> first_ptx_kernels(const Bytes& bytes, Extent section,
                                        const std::function<bool(const std::set<std::string>&)>& wanted) {
  std::set<std::string> names;
  visit_fat_binaries(bytes, section, [&](const std::vector<FatEntry>& entries) {
    const auto ptx = std::ranges::find(entries, 1, &FatEntry::kind);
    if (ptx == entries.end() || !wanted(targets_of(entries))) return;
    if (const auto name = first_kernel_of(bytes, *ptx)) names.insert(*name);
  });
  return names;
}

}  // namespace fmoe
