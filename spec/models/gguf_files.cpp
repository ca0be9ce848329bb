#include "spec/models/gguf_files.hpp"

#include <cstring>
#include <fstream>

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/gguf_model.hpp"

namespace fmoe::models {
namespace {

constexpr int kMostGgufParts = 4096;
constexpr std::string_view kGgufPartEnding = R"(-?????-of-?????.gguf)";

[[noreturn]] void refuse_gguf(const fs::path& path, const std::string& why) {
  throw UsageError(fmt::format("--model {}: {}", path.string(), why));
}

bool is_named_as_a_part(const fs::path& path) {
  return glob_match(fmt::format("*{}", kGgufPartEnding), path.filename().string());
}

GgufHeader header_of_file(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) refuse_gguf(path, "cannot read it: " + error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_gguf(path, fmt::format("cannot read it: {}", std::strerror(errno)));
  try {
    return read_gguf_header(file, size);
  } catch (const BadGguf& bad) {
    refuse_gguf(path, bad.what());
  }
}

// The first part has the settings, and each has some of the tensors.
GgufHeader header_of_parts(const fs::path& given, const Json& stated_count) {
  if (!stated_count.is_number_integer() || stated_count < 1 || stated_count > kMostGgufParts) {
    refuse_gguf(given, fmt::format("its split.count is {}, and the limit is {}", dump_json(stated_count),
                                   kMostGgufParts));
  }
  const int count = stated_count;
  if (!is_named_as_a_part(given)) {
    refuse_gguf(
        given, fmt::format("it is one of {0} parts, so its name must end like -00001-of-{0:05}.gguf", count));
  }
  const std::string stem = given.string().substr(0, given.string().size() - kGgufPartEnding.size());
  GgufHeader whole;
  for (int index = 0; index < count; ++index) {
    const fs::path path = fmt::format("{}-{:05}-of-{:05}.gguf", stem, index + 1, count);
    GgufHeader part = header_of_file(path);
    if (part.values["split.no"] != index || part.values["split.count"] != count)
      refuse_gguf(path, fmt::format("its header does not say that it is part {} of {}", index + 1, count));
    if (index == 0) whole.values = std::move(part.values);
    whole.tensors.merge(part.tensors);
    if (!part.tensors.empty())
      refuse_gguf(path, "an earlier part also has the tensor " + one_line(part.tensors.begin()->first));
    if (whole.tensors.size() > kMostGgufTensors)
      refuse_gguf(given, fmt::format("its parts have more than the limit of {} tensors", kMostGgufTensors));
  }
  if (const Json& stated = whole.values["split.tensors.count"]; stated != whole.tensors.size()) {
    refuse_gguf(given, fmt::format("its parts have {} tensors, and its split.tensors.count is {}",
                                   whole.tensors.size(), dump_json(stated)));
  }
  return whole;
}

}  // namespace

bool is_gguf_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::string magic(4, '\0');
  std::ifstream(path, std::ios::binary).read(magic.data(), std::ssize(magic));
  return magic == "GGUF" || lower(path.extension().string()) == ".gguf";
}

std::optional<fs::path> gguf_file_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& path : list_directory(folder, "*.[gG][gG][uU][fF]")) {
    const std::string name = path.filename();
    // Neither a vision model's projector nor the "._" file that macOS leaves beside a copy is a model.
    if (matches_any({"*mmproj*", ".*"}, lower(name))) continue;
    if (!is_named_as_a_part(path) || glob_match("*-00001-of-?????.gguf", name)) names.push_back(name);
  }
  if (names.size() > 1)
    refuse_gguf(folder, "the folder has several GGUF models; name one of " + join(names, ", "));
  return names.empty() ? std::nullopt : std::optional(folder / names.front());
}

void require_first_gguf_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored))
    throw UsageError(
        fmt::format("the command's model {} is no file, and llama.cpp takes nothing else", path.string()));
  if (header_of_file(path).values.value("split.no", Json(0)) != 0)
    throw UsageError(
        fmt::format("the command's model {} is a later part of a split file; llama.cpp takes only the first",
                    path.string()));
}

Model read_gguf_files(const fs::path& path) {
  GgufHeader header = header_of_file(path);
  // A merged file keeps the key, at zero.
  if (const Json count = header.values.value("split.count", Json(0)); count != 0 && count != 1)
    header = header_of_parts(path, count);
  try {
    Model model = read_gguf_model(header);
    model.source.config_path = fs::absolute(path);
    return model;
  } catch (const BadGguf& bad) {
    refuse_gguf(path, bad.what());
  } catch (const DenseModel& dense) {
    throw DenseModel(fmt::format("--model {}: {}", path.string(), dense.what()));
  }
}

}  // namespace fmoe::models
