#include "doctor/command.hpp"

#include <unistd.h>

#include <fstream>
#include <span>

#include "core/files.hpp"
#include "core/text.hpp"
#include "doctor/shell_words.hpp"

namespace fmoe {
namespace {

constexpr int kDeepestScript = 4;
constexpr size_t kLongestScript = 64 << 10;

bool is_python(const std::string& name) {
  return matches_any({"python", "python[23]", "python[23].[0-9]*", "pypy", "pypy3*"}, name) &&
         !contains(name, '-');
}

bool is_shell(const std::string& name) { return matches_any({"sh", "bash", "dash", "zsh", "ksh"}, name); }

// Each picks an environment by rules of its own.
bool enters_an_environment(const std::string& name, const std::string& next) {
  if (name == "uvx") return true;
  return matches_any(
             {"uv", "conda", "mamba", "micromamba", "poetry", "pdm", "pipenv", "pipx", "hatch", "pixi"},
             name) &&
         matches_any({"run", "activate", "tool", "-*"}, next);
}

std::string head_of(const fs::path& path) {
  std::string text(kLongestScript, '\0');
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  std::ifstream file(path, std::ios::binary);
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  return text;
}

// Whether the word is text for a shell: after the -c of a shell, `flock` or `su`, after `env -S`, or for
// `eval`.
bool is_shell_text(const std::string& wrapper, const std::string& before, const std::string& word) {
  const bool follows_c = glob_match("-*c", before) && !before.starts_with("--");
  if (is_shell(wrapper) && follows_c) return true;
  return contains(word, ' ') && (follows_c || before == "eval" || (wrapper == "env" && before == "-S"));
}

// Goes through each simple command's words, as far as the first that is a Python or runs on one. A wrapper
// such as `nohup` or `srun` needs no rule: its options name no program.
class CommandReader {
 public:
  explicit CommandReader(const Variables& variables) : invocation{.variables = variables} {}

  void read(std::span<const std::string> words, int depth) {
    std::string wrapper;  // The last program so far.
    const size_t pythons_before = m_pythons;
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      const std::string before = i > 0 ? words[i - 1] : "";
      const std::string next = i + 1 < words.size() ? words[i + 1] : "";
      const bool is_settled = m_pythons > pythons_before || !invocation.obstacle.empty();
      if (!is_settled && is_shell_text(wrapper, before, word)) {
        read_shell_text(word, depth);
        wrapper.clear();
        continue;
      }
      invocation.words.push_back(word);
      if (is_settled || changes_variables(wrapper, before, word)) continue;
      m_has_moved = m_has_moved || word == "cd" || word == "pushd" ||
                    (wrapper == "env" && matches_any({"-C", "--chdir*"}, word));
      const std::string name = fs::path(word).filename();
      if (enters_an_environment(name, next)) {
        invocation.obstacle = name + " chooses the command's Python environment";
      } else if (glob_match("*bin/activate", word)) {
        activate(fs::absolute(word).parent_path());
      } else if ((is_shell(wrapper) || before == "source" || before == ".") && !word.starts_with('-') &&
                 fs::is_regular_file(word, m_ignored)) {
        read_script(word, depth);
        wrapper.clear();
      } else if (const auto program = look_up(word)) {
        wrapper = name;
        const size_t words_before = invocation.words.size();
        follow(*program, depth);
        // A wrapper script has put its own words between the program and its subcommand.
        if (next == "serve" && invocation.words.size() > words_before) invocation.words.push_back(word);
      } else if ((depth > 0 || (i > 0 && contains(word, '/'))) &&
                 (is_python(name) || (next == "serve" && contains(word, '/')))) {
        invocation.obstacle = "it is not clear which program " + word + " is";
      }
    }
  }

  Invocation invocation;

 private:
  void found(const fs::path& interpreter) {
    if (m_pythons++ == 0) {
      invocation.interpreter = interpreter;
    } else if (!fs::equivalent(interpreter.parent_path(), fs::path(invocation.interpreter).parent_path(),
                               m_ignored)) {
      invocation.obstacle =
          "the command runs both " + invocation.interpreter + " and " + interpreter.string();
    }
  }

  bool changes_variables(const std::string& wrapper, const std::string& before, const std::string& word) {
    const std::string name = word.substr(0, word.find('='));
    if (name != word && is_variable_name(name)) {
      invocation.variables[name] = word.substr(name.size() + 1);
    } else if (before == "unset" || (wrapper == "env" && matches_any({"-u", "--unset"}, before))) {
      invocation.variables.erase(word);
    } else if (wrapper == "env" && name == "--unset" && name != word) {
      invocation.variables.erase(word.substr(name.size() + 1));
    } else if (wrapper == "env" && matches_any({"-i", "-", "--ignore-environment"}, word)) {
      invocation.variables.clear();
    } else {
      return false;
    }
    return true;
  }

  void activate(const fs::path& programs) {
    invocation.variables["PATH"] = programs.string() + ":" + invocation.variables["PATH"];
    invocation.variables["VIRTUAL_ENV"] = programs.parent_path();
  }

  std::optional<fs::path> look_up(const std::string& word) const {
    if (word.empty() || word.starts_with('-')) return std::nullopt;
    // After a change of folder, a relative path may name another program than it does here.
    if (contains(word, '/')) return m_has_moved && !word.starts_with('/') ? std::nullopt : find_program(word);
    const auto path = invocation.variables.find("PATH");
    for (const std::string& folder :
         split(path == invocation.variables.end() ? "/bin:/usr/bin" : path->second, ':')) {
      if (auto program = find_program(fs::path(folder) / word)) return program;
    }
    return std::nullopt;
  }

  void follow(const fs::path& program, int depth) {
    if (is_python(program.filename())) return found(program);
    // pyenv, asdf and mise send every program of this folder to one environment, through long scripts.
    if (program.parent_path().filename() == "shims") {
      if (const auto python = find_program(program.parent_path() / "python")) return found(*python);
    }
    const std::string text = head_of(program);
    if (!text.starts_with("#!") || depth >= kDeepestScript) return;
    const std::vector<std::string> shebang = split(trim(text.substr(2, text.find('\n') - 2)), ' ');
    if (std::ranges::none_of(shebang, [](const fs::path& word) { return is_shell(word.filename()); })) {
      // The interpreter must not come between a console script and its subcommand.
      const size_t words_before = invocation.words.size();
      read(shebang, depth + 1);
      return invocation.words.resize(words_before);
    }
    // How installers write a console script whose interpreter's path is long, or must follow a move.
    if (text.find("\n'''exec' \"$(dirname") != std::string::npos) {
      found(fs::canonical(program, m_ignored).replace_filename("python"));
    } else {
      read_script(program, depth);
    }
  }

  void read_script(const fs::path& path, int depth) {
    if (const std::string text = head_of(path); !contains(text, '\0')) read_shell_text(text, depth);
  }

  void read_shell_text(std::string_view text, int depth) {
    while (depth < kDeepestScript && !text.empty())
      read(take_shell_command(text, invocation.variables), depth + 1);
  }

  size_t m_pythons = 0;
  bool m_has_moved = false;
  std::error_code m_ignored;
};

// argparse in vLLM takes either in a flag's name.
std::string with_dashes(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  return flag;
}

bool has_flag(const std::vector<std::string>& words, const std::string& flag,
              const std::optional<std::string>& value) {
  bool in_force = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string name = with_dashes(words[i].substr(0, equals));
    if (name == "--no-" + flag.substr(2)) in_force = false;
    if (name != with_dashes(flag)) continue;
    if (equals != std::string::npos) {
      in_force = value ? words[i].substr(equals + 1) == *value : lower(words[i].substr(equals + 1)) == "true";
    } else {
      in_force = !value || (i + 1 < words.size() && words[i + 1] == *value);
    }
  }
  return in_force;
}

}  // namespace

Invocation read_command(const std::vector<std::string>& command, const Variables& variables) {
  CommandReader reader(variables);
  reader.read(command, 0);
  return reader.invocation;
}

bool starts_package(const Invocation& invocation, const std::string& package) {
  const std::vector<std::string>& words = invocation.words;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (fs::path(words[i]).filename() == package && words[i + 1] == "serve") return true;
    if (words[i] == "-m" && (words[i + 1] + ".").starts_with(package + ".")) return true;
  }
  return false;
}

bool has_arguments(const Invocation& invocation, const std::vector<std::string>& required) {
  // Split again, for a command that some other program hands to a shell.
  const std::vector<std::string> words = split(join(invocation.words, " "), ' ');
  for (size_t i = 0; i < required.size(); ++i) {
    const size_t equals = required[i].find('=');
    const std::string flag = required[i].substr(0, equals);
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = required[i].substr(equals + 1);
    } else if (i + 1 < required.size() && !required[i + 1].starts_with("--")) {
      value = required[++i];
    }
    if (!has_flag(words, flag, value)) return false;
  }
  return true;
}

}  // namespace fmoe
