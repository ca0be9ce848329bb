#include "probes/facts/nvidia_targets.hpp"

#include <array>
#include <map>

#include "core/text.hpp"
#include "core/version.hpp"

namespace fmoe {
namespace {

struct CudaRelease {
  const char* toolkit;
  int driver;
  const char* isa;
};

constexpr auto kCudaReleases = std::to_array<CudaRelease>(
    {{"11.0", 450, "7.0"}, {"11.1", 455, "7.1"}, {"11.2", 460, "7.2"}, {"11.3", 465, "7.3"},
     {"11.4", 470, "7.4"}, {"11.5", 495, "7.5"}, {"11.6", 510, "7.6"}, {"11.7", 515, "7.7"},
     {"11.8", 520, "7.8"}, {"12.0", 525, "8.0"}, {"12.1", 530, "8.1"}, {"12.2", 535, "8.2"},
     {"12.3", 545, "8.3"}, {"12.4", 550, "8.4"}, {"12.5", 555, "8.5"}, {"12.7", 565, "8.6"},
     {"12.8", 570, "8.7"}, {"12.9", 575, "8.8"}, {"13.0", 580, "9.0"}, {"13.1", 590, "9.1"},
     {"13.2", 595, "9.2"}, {"13.3", 610, "9.3"}});

}  // namespace

std::optional<std::string> target_of_pci_device(const std::string& id) {
  struct Chips {
    unsigned long first, last;
    const char* target;
  };
  constexpr auto kChips = std::to_array<Chips>({{0x15F0, 0x15FF, "sm_60"},
                                                {0x1B00, 0x1D7F, "sm_61"},
                                                {0x1D80, 0x1DFF, "sm_70"},
                                                {0x1E00, 0x1FFF, "sm_75"},
                                                {0x2080, 0x20FF, "sm_80"},
                                                {0x2180, 0x21FF, "sm_75"},
                                                {0x2200, 0x227F, "sm_86"},
                                                {0x2300, 0x237F, "sm_90"},
                                                {0x2400, 0x25FF, "sm_86"},
                                                {0x2680, 0x28FF, "sm_89"},
                                                {0x2900, 0x297F, "sm_100"},
                                                {0x2B80, 0x2DFF, "sm_120"},
                                                {0x2E00, 0x2E7F, "sm_121"},
                                                {0x2F00, 0x2F7F, "sm_120"},
                                                {0x3180, 0x31FF, "sm_103"}});
  const unsigned long number = std::strtoul(id.c_str(), nullptr, 16);
  for (const auto& [first, last, target] : kChips) {
    if (number >= first && number <= last) return target;
  }
  return std::nullopt;
}

std::optional<std::string> target_of_model(const std::string& model) {
  // The first that matches wins.
  constexpr auto kModels = std::to_array<std::pair<const char*, const char*>>(
      {{"*[ G]B300*", "sm_103"},     {"*[ G]B[12]00*", "sm_100"}, {"* GB10 *", "sm_121"},
       {"* Thor *", "sm_110"},       {"*Blackwell*", "sm_120"},   {"* RTX 50[5-9]0*", "sm_120"},
       {"*[ G]H[128]00*", "sm_90"},  {"* H20*", "sm_90"},         {"* Ada *", "sm_89"},
       {"* RTX 40[5-9]0*", "sm_89"}, {"* L[24] *", "sm_89"},      {"* L[24]0*", "sm_89"},
       {"* RTX A[0-9]*", "sm_86"},   {"* A[18]00*", "sm_80"},     {"* A30 *", "sm_80"},
       {"* RTX 30[5-9]0*", "sm_86"}, {"* A[14]0[ G]*", "sm_86"},  {"* A16 *", "sm_86"},
       {"* A2 *", "sm_86"},          {"* RTX 2050*", "sm_86"},    {"* RTX 20[678]0*", "sm_75"},
       {"* GTX 16[0-9]0*", "sm_75"}, {"* Quadro RTX *", "sm_75"}, {"* TITAN RTX *", "sm_75"},
       {"* T4[ G]*", "sm_75"},       {"* V100*", "sm_70"},        {"* P100*", "sm_60"},
       {"* GTX 10[0-9]0*", "sm_61"}, {"* P40 *", "sm_61"}});
  for (const auto& [pattern, target] : kModels) {
    if (glob_match(pattern, " " + model + " ")) return target;
  }
  return std::nullopt;
}

std::optional<std::string> ptx_isa_of_driver(const std::string& driver) {
  const std::optional<Version> version = Version::parse(driver);
  std::optional<std::string> isa;
  // Branches are numbered in fives.
  if (!version || version->part(0) >= kCudaReleases.back().driver + 5) return isa;
  for (const CudaRelease& release : kCudaReleases) {
    if (release.driver <= version->part(0)) isa = release.isa;
  }
  return isa;
}

std::optional<int> first_driver_for_ptx_isa(const std::string& isa) {
  const auto* release = std::ranges::find(kCudaReleases, isa, &CudaRelease::isa);
  return release == kCudaReleases.end() ? std::nullopt : std::optional(release->driver);
}

std::optional<std::string> toolkit_of_ptx_isa(const std::string& isa) {
  for (const CudaRelease& release : kCudaReleases) {
    if (release.isa == isa) return release.toolkit;
  }
  return std::nullopt;
}

std::optional<std::string> first_toolkit_for(const std::string& target) {
  static const std::map<std::string, std::string> first = {
      {"sm_89", "11.8"},  {"sm_90", "11.8"},  {"sm_100", "12.8"}, {"sm_103", "12.9"},
      {"sm_110", "13.0"}, {"sm_120", "12.8"}, {"sm_121", "12.9"}};
  const auto found = first.find(target);
  return found == first.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace fmoe
