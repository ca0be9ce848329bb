#include "doctor/draft_model.hpp"

#include "core/text.hpp"
#include "spec/models/gguf_files.hpp"

namespace fmoe {
namespace {

NotChecked omission_of_draft_file(const fs::path& file) {
  const std::string what = "the draft model " + file.filename().string();
  try {
    models::read_gguf_files(file);
    return {what, "it has MoE layers of its own", Omission::models};
  } catch (const DenseModel&) {
    return {what, "it has no MoE layer"};
  } catch (const UsageError&) {
    return {what, "it is no GGUF file that can be read", Omission::models};
  }
}

}  // namespace

std::optional<NotChecked> unchecked_draft_model(const Layout& layout) {
  if (!layout.ggml) return std::nullopt;
  std::optional<NotChecked> draft;
  for (size_t i = 1; i < layout.arguments.size(); ++i) {
    const std::string& option = layout.arguments[i - 1];
    const std::string& value = layout.arguments[i];
    if (matches_any({"-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"}, option))
      return NotChecked{"the draft model " + value, "llama.cpp would download it", Omission::models};
    if (matches_any({"-md", "--model-draft", "--spec-draft-model"}, option))
      draft = omission_of_draft_file(value);
  }
  return draft;
}

}  // namespace fmoe
