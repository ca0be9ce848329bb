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

using Symbols = std::set<std::string, std::less<>>;

Symbols torch_symbols_needed_by(const FileBytes& library) {
  Symbols needed;
  visit_symbols(library, [&](std::string_view name, bool is_defined) {
    if (!is_defined && is_torch_symbol(name)) needed.emplace(name);
  });
  return needed;
}

// Those that any of the libraries needs and no provider has. torch's tables are large, so they are read once
// for all. Throws Unreadable.
Symbols undefined_symbols(const Tree& tree, const GpuLibraries& libraries,
                          const std::vector<fs::path>& providers) {
  const auto open = [&](const fs::path& path) {
    return FileBytes(tree.outside(tree.resolve(path).value_or(path)));
  };
  Symbols missing;
  for (const GpuLibrary& library : libraries) missing.merge(torch_symbols_needed_by(open(library.path)));
  for (const fs::path& provider : providers) {
    if (missing.empty()) break;
    try {
      visit_symbols(open(provider), [&](std::string_view name, bool is_defined) {
        if (const auto found = missing.find(name); is_defined && found != missing.end()) missing.erase(found);
      });
    } catch (const Unreadable& error) {
      throw Unreadable("its symbols cannot be traced through " + provider.string() + ": " + error.what());
    }
  }
  return missing;
}

}  // namespace

Json missing_torch_symbol(const Tree& tree, const fs::path& torch, GpuLibraries candidates,
                          const std::vector<fs::path>& siblings) {
  std::vector<fs::path> providers = tree.list(torch / "lib", "libc10*.so");
  std::ranges::copy(tree.list(torch / "lib", "libtorch*.so"), std::back_inserter(providers));
  std::ranges::copy(siblings, std::back_inserter(providers));
  std::erase_if(candidates,
                [&](const GpuLibrary& library) { return !links_this_torch(tree, torch, library); });
  std::optional<Symbols> undefined;
  const auto first_missing = [&](const fs::path& real) -> Json {
    if (!undefined) undefined = undefined_symbols(tree, candidates, providers);
    for (const std::string& name : torch_symbols_needed_by(FileBytes(real))) {
      if (undefined->contains(name)) return name.substr(0, kLongestShownSymbol);
    }
    return "";
  };
  // Libraries of one name are variants, such as for several Pythons or GPUs, and one that loads is enough.
  const auto name_of = [](const fs::path& path) { return split(path.filename().string(), '.').at(0); };
  std::set<std::string> loadable;
  std::vector<std::pair<fs::path, Json>> failing;
  for (const GpuLibrary& library : candidates) {
    const Json symbol = tree.summarise("torch symbol missing from", library.path, first_missing);
    if (text_at(symbol, "").empty()) {
      loadable.insert(name_of(library.path));
    } else {
      failing.emplace_back(library.path, symbol);
    }
  }
  for (const auto& [path, symbol] : failing) {
    if (!loadable.contains(name_of(path))) return {{"library", path}, {"symbol", symbol}};
  }
  return nullptr;
}

}  // namespace fmoe
