#include "probes/facts/torch_symbols.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kLongestShownSymbol = 200;

bool is_torch_symbol(std::string_view name) {
  static constexpr std::array kPrefixes = {"_ZN3c10",   "_ZNK3c10",   "_ZN4c10d",    "_ZN2at", "_ZNK2at",
                                           "_ZN5torch", "_ZNK5torch", "aoti_torch_", "torch_"};
  return std::ranges::any_of(kPrefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

// A torch without one of these is for the CPU or the other vendor, which is another fault.
bool links_this_torch(const Tree& tree, const fs::path& torch, const GpuLibrary& library) {
  std::vector<std::string> needed = library.needed;
  std::erase_if(needed, [](const std::string& name) { return !matches_any({"libc10*", "libtorch*"}, name); });
  return !needed.empty() && std::ranges::all_of(needed, [&](const std::string& name) {
    return tree.exists(torch / "lib" / name);
  });
}

// Empty when there is none. Throws Unreadable.
std::string first_missing(const Tree& tree, const fs::path& library, const std::vector<fs::path>& providers) {
  std::set<std::string, std::less<>> missing;
  visit_symbols(FileBytes(library), [&](std::string_view name, bool is_defined) {
    if (!is_defined && is_torch_symbol(name)) missing.emplace(name);
  });
  for (const fs::path& provider : providers) {
    if (missing.empty()) break;
    try {
      visit_symbols(FileBytes(tree.outside(tree.resolve(provider).value_or(provider))),
                    [&](std::string_view name, bool is_defined) {
                      if (const auto found = missing.find(name); is_defined && found != missing.end())
                        missing.erase(found);
                    });
    } catch (const Unreadable& error) {
      throw Unreadable("its symbols cannot be traced through " + provider.string() + ": " + error.what());
    }
  }
  return missing.empty() ? "" : missing.begin()->substr(0, kLongestShownSymbol);
}

}  // namespace

Json missing_torch_symbol(const Tree& tree, const fs::path& torch, const std::vector<GpuLibrary>& candidates,
                          const std::vector<fs::path>& siblings) {
  std::vector<fs::path> providers = tree.list(torch / "lib", "libc10*.so");
  std::ranges::copy(tree.list(torch / "lib", "libtorch*.so"), std::back_inserter(providers));
  std::ranges::copy(siblings, std::back_inserter(providers));
  Json found;
  for (const GpuLibrary& library : candidates) {
    if (!links_this_torch(tree, torch, library)) continue;
    const Json symbol = tree.summarise("torch symbol missing from", library.path, [&](const fs::path& real) {
      return Json(first_missing(tree, real, providers));
    });
    if (!symbol.is_string() || symbol.get_ref<const std::string&>().empty()) return nullptr;
    if (found.is_null()) found = {{"library", library.path}, {"symbol", symbol}};
  }
  return found;
}

}  // namespace fmoe
