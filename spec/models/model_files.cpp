#include "spec/models/model_files.hpp"

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "spec/models/gguf_files.hpp"
#include "spec/models/model_reader.hpp"

namespace fmoe::models {
namespace {

constexpr const char* kFamilyFile = "fmoe-family.json";

std::optional<fs::path> configuration_in(const fs::path& folder) {
  std::error_code ignored;
  for (const char* name : {"config.json", "params.json", "inference/config.json"}) {
    // A link whose target is gone is still the file that was meant.
    if (fs::exists(fs::symlink_status(folder / name, ignored))) return folder / name;
  }
  return std::nullopt;
}

void add_from_variable(Families& families) {
  for (const std::string& file : split(variable("FMOE_FAMILIES").value_or(""), ':'))
    families.add(read_json(file), file);
}

Model read_configuration(Json json, const fs::path& file) {
  Families families;
  const fs::path beside = file.parent_path() / kFamilyFile;
  Json own = file_stamp(beside) == "absent" ? Json() : read_json(beside);
  if (!own.is_null()) families.add(own, beside);
  add_from_variable(families);
  return read_model({std::move(json), file.string(), file}, families, own.is_object() ? &own : nullptr);
}

// Of several families in one file, the last is the model's, and the others are there for it to extend.
Model read_family_file(const Json& json, const fs::path& file) {
  Families families;
  families.add(json, file);
  add_from_variable(families);
  const Json& family = json.is_array() ? json.back() : json;
  const Json given = family.value("config", Json());
  if (!given.is_null() && !given.is_string()) return read_model({given, file.string()}, families, &family);

  const fs::path folder = file.parent_path();
  const fs::path target = given.is_string() ? folder / given.get<std::string>() : folder / ".";
  std::error_code ignored;
  const std::optional<fs::path> found = fs::is_directory(target, ignored) ? configuration_in(target) : target;
  if (found && !fs::equivalent(*found, file, ignored))
    return read_model({read_json(*found), found->string(), *found}, families, &family);
  if (given.is_string())
    throw UsageError(
        fmt::format("--model {}: config names {}, which has no config.json", file.string(), target.string()));
  return read_model({Json::object(), file.string()}, families, &family);
}

}  // namespace

Model read_model_files(const fs::path& path) {
  if (is_gguf_file(path)) return read_gguf_files(path);
  std::error_code ignored;
  const std::optional<fs::path> file = fs::is_directory(path, ignored) ? configuration_in(path) : path;
  if (!file) {
    if (const auto gguf = gguf_file_in(path)) return read_gguf_files(*gguf);
    throw UsageError(fmt::format("--model {}: the folder has no config.json or GGUF file", path.string()));
  }
  Json json = read_json(*file);
  return is_family_file(json) ? read_family_file(json, *file) : read_configuration(std::move(json), *file);
}

}  // namespace fmoe::models
