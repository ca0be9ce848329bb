#include "spec/models/ollama_store.hpp"

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "spec/models/gguf_files.hpp"

namespace fmoe::models {
namespace {

// ollama takes each part of a name in any case.
std::optional<fs::path> entry_in_any_case(fs::path path, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    const std::vector<std::string> names = names_in(path);
    const auto found =
        contains(names, part) ? std::ranges::find(names, part) : std::ranges::find(names, lower(part), lower);
    if (found == names.end()) return std::nullopt;
    path /= *found;
  }
  return path;
}

struct Manifest {
  fs::path store;
  fs::path path;
};

std::vector<fs::path> blobs_in(const Manifest& manifest, const std::string& kind) {
  const Json json = read_json(manifest.path);
  std::vector<fs::path> blobs;
  for (const Json& layer : json.is_object() ? json.value("layers", Json()) : Json()) {
    if (text_at(layer, "/mediaType") != "application/vnd.ollama.image." + kind) continue;
    std::string blob = text_at(layer, "/digest");
    std::ranges::replace(blob, ':', '-');
    if (!blob.empty() && !contains(blob, '/')) blobs.push_back(manifest.store / "blobs" / blob);
  }
  return blobs;
}

std::optional<Manifest> find_manifest(const std::string& name) {
  std::vector<std::string> parts = split(name, '/');
  if (parts.empty() || parts.size() > 3 || name.starts_with('/') || name.starts_with('.'))
    return std::nullopt;
  const size_t colon = parts.back().find(':');
  const std::string tag = colon == std::string::npos ? "latest" : parts.back().substr(colon + 1);
  parts.back() = parts.back().substr(0, colon);
  if (parts.size() == 1) parts.insert(parts.begin(), "library");
  if (parts.size() == 2) parts.insert(parts.begin(), "registry.ollama.ai");
  std::vector<std::string> other_tags;
  for (const fs::path& store : ollama_stores()) {
    const std::optional<fs::path> folder = entry_in_any_case(store / "manifests", parts);
    if (!folder) continue;
    if (const auto manifest = entry_in_any_case(*folder, {tag})) return Manifest{store, *manifest};
    for (const fs::path& other : list_directory(*folder)) other_tags.push_back(other.filename());
  }
  if (other_tags.empty()) return std::nullopt;
  throw UsageError(fmt::format("--model {}: ollama has that model with the tag {}, and not {}", name,
                               join(other_tags, " or "), tag));
}

}  // namespace

std::vector<fs::path> ollama_stores() {
  if (const auto folder = variable("OLLAMA_MODELS")) return {*folder};
  return {variable("HOME").value_or("") + "/.ollama/models", "/usr/share/ollama/.ollama/models",
          "/var/lib/ollama"};
}

std::optional<Model> read_ollama_model(const std::string& name) {
  const std::optional<Manifest> manifest = find_manifest(name);
  if (!manifest) return std::nullopt;
  const std::vector<fs::path> files = blobs_in(*manifest, "model");
  if (files.empty())
    throw UsageError(fmt::format("--model {}: {} names no GGUF file", name, manifest->path.string()));
  Model model = read_gguf_files(files.front());
  model.source.is_ollamas = true;
  return model;
}

std::vector<fs::path> ollama_adapters(const std::string& name) {
  const std::optional<Manifest> manifest = find_manifest(name);
  return manifest ? blobs_in(*manifest, "adapter") : std::vector<fs::path>{};
}

}  // namespace fmoe::models
