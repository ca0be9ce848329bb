#include "probes/facts/variable_forms.hpp"

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "probes/facts/builders.hpp"
#include "probes/facts/source_sign.hpp"
#include "probes/host/loader.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/declaration.hpp"

namespace fmoe {

std::span<const EmbeddedFile> variable_tables();

enum class ValueForm {
  not_empty,
  whole_number,
  command,
  log_level,
  allocator_options,
  torch_logs,
  same_as_hip_mask,
  list,
  present,
  not_folder,
  libraries
};
FMOE_NAMES(ValueForm, "not_empty", "whole_number", "command", "log_level", "allocator_options", "torch_logs",
           "same_as_hip_mask", "list", "present", "not_folder", "libraries")

struct KnownVariable {
  std::string name;
  std::vector<SourceSign> readers = {{"torch", "version.py", ""}};  // Any of them.
  std::vector<SourceSign> unless;  // Any of them shows a release that reads it in another way.
  std::string needs;               // A module that they read it through.
  std::string vendor;              // torch's, where that matters.
  ValueForm form = ValueForm::not_empty;
  std::string separators;            // Of a list.
  std::vector<std::string> entries;  // Globs, one of which each entry of a list must match.
  bool may_be_empty = false;
  bool is_ignored = false;  // Whether its readers go on without a value that lacks the form.
  std::string problem;
};

void from_json(const Json& json, KnownVariable& known) {
  Declaration(json)
      .required("name", known.name)
      .optional("readers", known.readers)
      .optional("unless", known.unless)
      .optional("needs", known.needs)
      .optional("vendor", known.vendor)
      .required("form", known.form)
      .optional("separators", known.separators)
      .optional("entries", known.entries)
      .optional("may_be_empty", known.may_be_empty)
      .optional("is_ignored", known.is_ignored)
      .required("problem", known.problem)
      .finish();
}

namespace {

std::string without_spaces(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  return text;
}

// As Python's int() takes it.
bool is_whole_number(const std::string& value) {
  const std::string text = trim(value);
  const std::string digits = text.substr(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
  return glob_match("[0-9]*", digits) && digits.find_first_not_of("0123456789_") == digits.npos;
}

// Each release of torch adds options, so a name that is well formed is taken on trust.
bool is_allocator_options(const std::string& value) {
  bool is_in_brackets = false;
  for (const std::string& option : split(without_spaces(value), ',')) {
    const size_t colon = option.find(':');
    const std::string name = option.substr(0, colon);
    const std::string setting = colon == option.npos ? "" : option.substr(colon + 1);
    const bool is_switch = matches_any({"expandable_segments", "release_lock_on_*", "pinned_use_*"}, name) ||
                           matches_any({"true", "false"}, lower(setting));
    if (!is_in_brackets &&
        (setting.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos ||
         (is_switch && !matches_any({"True", "False"}, setting))))
      return false;
    is_in_brackets = (is_in_brackets || contains(option, '[')) && !contains(option, ']');
  }
  return !is_in_brackets;
}

// Only torch's own dotted names are looked up.
bool may_be_module(const Installation& installation, std::string name) {
  if (contains(name, '.') && !name.starts_with("torch.")) return true;
  std::ranges::replace(name, '.', '/');
  const Tree& tree = installation.package_tree;
  const fs::path path = name;
  return find_module(installation, path) ||
         std::ranges::any_of(installation.python_path, [&](const fs::path& site) {
           return !tree.list(site / path.parent_path(), path.filename().string() + ".*").empty();
         });
}

// torch takes the names that it registers, and any module. Spaces may stand only after a comma.
bool names_torch_logs(const Installation& installation, const std::string& value) {
  const auto is_of_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  for (size_t start = 0, end = 0; end != value.npos; start = value.find_first_not_of(" \t\n", end + 1)) {
    if (start == value.npos) return false;
    end = value.find(',', start);
    std::string name = value.substr(start, end - start);
    if (name.starts_with('+') || name.starts_with('-')) name.erase(0, 1);
    if (name.empty() || name.ends_with('.') || !std::ranges::all_of(name, is_of_name)) return false;
    if (name != "all" && !may_be_module(installation, name) &&
        !shows(installation, {"torch", "_logging/_registrations.py", '"' + name + '"'}))
      return false;
  }
  return true;
}

// A shell runs it, so only its first word is the program, and one that the shell would rewrite is not judged.
bool names_program(const Installation& installation, const std::string& value) {
  const std::vector<std::string> words = split(value, ' ');
  return !words.empty() && (words.front().find_first_of("\"'$~=\\") != std::string::npos ||
                            finds_program(installation, words.front()));
}

// As Python splits it, so two separators in a row make an empty entry.
bool is_list_for(const KnownVariable& known, const std::string& value) {
  for (size_t start = 0, end = 0; end != value.npos; start = end + 1) {
    end = value.find_first_of(known.separators, start);
    const std::string entry = trim(value.substr(start, end - start));
    if (std::ranges::none_of(known.entries, [&](const std::string& glob) { return glob_match(glob, entry); }))
      return false;
  }
  return true;
}

// A relative path depends on where the engine starts, and the loader rewrites $LIB, so neither is judged.
bool may_be_present(const Tree& tree, const std::string& path) {
  return !path.starts_with('/') || contains(path, '$') || tree.exists(path);
}

bool is_empty_or_folder(const Tree& tree, const std::string& path) {
  const std::optional<fs::path> real = path.starts_with('/') ? tree.resolve(path) : std::nullopt;
  std::error_code error;
  return path.empty() || (real && fs::is_directory(tree.outside(*real), error));
}

bool names_libraries(const Installation& installation, std::string value) {
  std::ranges::replace(value, ' ', ':');
  return std::ranges::all_of(split(value, ':'), [&](const std::string& entry) {
    if (contains(entry, '/')) return may_be_present(installation.tree, entry);
    // Conda's Python also looks in its own lib folder.
    return installation.variable("CONDA_PREFIX") || resolve_library(installation, entry);
  });
}

bool has_form(const Installation& installation, const KnownVariable& known, const std::string& value) {
  switch (known.form) {
    case ValueForm::not_empty:
      return !value.empty();
    case ValueForm::whole_number:
      return is_whole_number(value);
    case ValueForm::command:
      return names_program(installation, value);
    case ValueForm::log_level:
      return matches_any({"CRITICAL", "FATAL", "ERROR", "WARN", "WARNING", "INFO", "DEBUG", "NOTSET"},
                         upper(value));
    case ValueForm::allocator_options:
      return is_allocator_options(value);
    case ValueForm::torch_logs:
      return names_torch_logs(installation, value);
    case ValueForm::same_as_hip_mask: {
      const std::string mask = installation.variable("HIP_VISIBLE_DEVICES").value_or("");
      return mask.empty() || mask == value;
    }
    case ValueForm::list:
      return is_list_for(known, value);
    case ValueForm::present:
      return may_be_present(installation.tree, value);
    case ValueForm::not_folder:
      return !is_empty_or_folder(installation.tree, value);
    case ValueForm::libraries:
      return names_libraries(installation, value);
  }
  return true;
}

bool is_read(const Installation& installation, const KnownVariable& known, const Json& facts) {
  return (known.vendor.empty() || known.vendor == text_at(facts, "/torch/vendor")) &&
         (known.needs.empty() || find_module(installation, known.needs)) &&
         shows_any(installation, known.readers) && !shows_any(installation, known.unless);
}

// vLLM's envs.py, without its spaces.
class VllmTable {
 public:
  explicit VllmTable(const Installation& installation) {
    const Tree& tree = installation.package_tree;
    const std::optional<fs::path> folder = find_module(installation, "vllm");
    if (const std::optional<fs::path> path = folder ? tree.resolve(*folder / "envs.py") : std::nullopt)
      m_text = without_spaces(try_read_file(tree.outside(*path)).value_or(""));
  }

  std::optional<std::string> problem_with(const std::string& name, const std::string& value) const {
    if (!is_whole_number(value) && takes_whole_number(name))
      return "vLLM takes a whole number, which for a switch is 0 or 1";
    if (const auto choices = choices_without(name, value)) return "vLLM takes one of " + *choices;
    return std::nullopt;
  }

 private:
  // Its switches go through int() too, so "true" is refused.
  bool takes_whole_number(const std::string& name) const {
    for (const char* conversion : {"bool(int(", "int("}) {
      for (const char* lookup : {"os.getenv(", "os.environ.get("}) {
        const size_t at = m_text.find(fmt::format(R"("{0}":lambda:{1}{2}"{0}",)", name, conversion, lookup));
        // After the default, nothing may follow but the end of the entry.
        const size_t end = at == m_text.npos ? at : m_text.find_first_not_of(')', m_text.find(')', at));
        if (end != m_text.npos && m_text[end] == ',') return true;
      }
    }
    return false;
  }

  // The variable's choices, if they are written out and the value is not among them.
  std::optional<std::string> choices_without(const std::string& name, const std::string& value) const {
    const size_t at = m_text.find(fmt::format(R"(env_with_choices("{}",)", name));
    if (at == m_text.npos) return std::nullopt;
    const std::string call = m_text.substr(at, m_text.find(')', at) - at);
    const size_t open = call.find(",[");
    if (open == call.npos) return std::nullopt;
    const bool ignores_case = call.find("case_sensitive=False") != call.npos;
    const std::vector<std::string> choices =
        split(call.substr(open + 2, call.find(']', open) - open - 2), ',');
    const std::string quoted = '"' + value + '"';
    for (const std::string& choice : choices) {
      if (!glob_match("\"*\"", choice) || choice == quoted ||
          (ignores_case && lower(choice) == lower(quoted)))
        return std::nullopt;
    }
    return join(choices, ", ");
  }

  std::string m_text;
};

}  // namespace

std::map<std::string, VariableProblem> malformed_variables(const Installation& installation,
                                                           const Json& facts) {
  std::map<std::string, VariableProblem> problems;
  std::optional<VllmTable> vllm;
  for (const auto& [name, value] : installation.variables) {
    if (!name.starts_with("VLLM_")) continue;
    if (!vllm) vllm.emplace(installation);
    if (const auto problem = vllm->problem_with(name, value)) problems[name] = {*problem};
  }
  for (const KnownVariable& known :
       parse_json(variable_tables().front().text, "variables.json").get<std::vector<KnownVariable>>()) {
    const std::optional<std::string> value = installation.variable(known.name);
    // Without a GPU only vLLM, which also serves on processors, gets as far as reading its variables.
    const bool is_reached = facts["system"]["gpu_count"] > 0 || known.name.starts_with("VLLM_");
    if (value && is_reached && !(known.may_be_empty && value->empty()) &&
        is_read(installation, known, facts) && !has_form(installation, known, *value))
      problems[known.name] = {known.problem, known.is_ignored};
  }
  return problems;
}

}  // namespace fmoe
