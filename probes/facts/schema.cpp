#include "probes/facts/schema.hpp"

#include <map>
#include <numeric>

#include "core/embedded.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace fmoe {

std::span<const EmbeddedFile> fact_schema_files();

namespace {

// Each path, and whether it is a list.
using FactPaths = std::map<std::string, bool>;

// A type that is not a plain one names another of the file's shapes.
void add_shape(const Json& shapes, const std::string& shape, const std::string& prefix, FactPaths& paths) {
  for (const auto& [ending, line] : shapes.at(shape).items()) {
    const std::string path = prefix + ending;
    const std::string type = line.at(0);
    paths[path] = type == "list";
    if (type == "list") paths.emplace(path + "/[]", false);
    if (shapes.contains(type)) add_shape(shapes, type, path, paths);
    for (size_t end = path.rfind('/'); end > 0; end = path.rfind('/', end - 1))
      paths.emplace(path.substr(0, end), false);
  }
}

const FactPaths& fact_paths() {
  static const FactPaths paths = [] {
    const EmbeddedFile& file = fact_schema_files().front();
    FactPaths all;
    add_shape(parse_json(file.text, file.name), "facts", "", all);
    return all;
  }();
  return paths;
}

size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

template <typename Allowed>
std::optional<std::string> correct_path(const std::string& path, Allowed is_allowed) {
  constexpr size_t kLongestCompared = 200;
  const std::vector<std::string> keys = split(path, '/');
  const std::string written = "/" + join(keys, "/");
  if (keys.empty()) return std::nullopt;
  std::vector<std::string> candidates;
  for (const auto& [known, is_list] : fact_paths()) {
    if (!is_allowed(known, is_list)) continue;
    std::vector<std::string> parts = split(known, '/');
    for (size_t i = 0; i < std::min(parts.size(), keys.size()); ++i) {
      if (parts[i] == "*") parts[i] = keys[i];
    }
    if (parts == keys) return std::nullopt;
    candidates.push_back("/" + join(parts, "/"));
  }
  return std::ranges::min(candidates, {}, [&](const std::string& candidate) {
    return edits_between(written.substr(0, kLongestCompared), candidate);
  });
}

bool is_in_a_list(std::string_view path) { return path.find("[]") != std::string_view::npos; }

}  // namespace

std::optional<std::string> correct_fact_path(const std::string& path, const std::string& within) {
  return correct_path(path, [&](const std::string& known, bool) {
    return !is_in_a_list(known.starts_with(within) ? known.substr(within.size()) : known);
  });
}

std::optional<std::string> correct_list_path(const std::string& path) {
  return correct_path(path,
                      [](const std::string& known, bool is_list) { return is_list && !is_in_a_list(known); });
}

}  // namespace fmoe
