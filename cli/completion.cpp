#include "cli/completion.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "probes/rules/rules.hpp"
#include "reports/findings.hpp"
#include "spec/model.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"

namespace fmoe {
namespace {

struct Completable {
  std::string option;  // Without its dashes; empty for a command's positional arguments.
  std::string help;
  bool takes_value = false;
  bool takes_files = false;
  std::vector<std::string> words;
};

struct CommandWords {
  std::string name;  // Empty before any command.
  std::string help;
  std::vector<Completable> options;
  Completable positional;
};

// All but the cases, of which there are thousands.
std::vector<std::string> explainable_ids() {
  std::vector<std::string> ids;
  for (const Json& rule : load_rules({})) ids.push_back(rule["id"]);
  for (const FindingText& text : finding_texts()) add_once(ids, std::string(text.id));
  for (const PlantedFault& fault : planted_faults()) add_once(ids, fault.id);
  for (const Suite& suite : suites()) ids.push_back(suite.op);
  for (const Implementation& one : builtin_implementations()) ids.push_back(one.key());
  return ids;
}

// A type reads "FILE|-", or "LEVEL:{quick,standard,deep}" where the parser knows the choices.
Completable completable(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  Completable entry{.help = option.get_description(),
                    .takes_value = option.get_items_expected_max() > 0,
                    .takes_files = matches_any({"*FILE*", "*DIR*", "EXE*", "LIB*"}, type)};
  if (const size_t open = type.find('{'); open != std::string::npos)
    entry.words = split(type.substr(open + 1, type.find('}') - open - 1), ',');
  if (type == "FAULT") {
    for (const PlantedFault& fault : planted_faults()) entry.words.push_back(fault.id);
  }
  if (type == "ID") entry.words = explainable_ids();
  if (type == "OP=IMPL") {
    for (const Implementation& one : builtin_implementations())
      entry.words.push_back(one.op + "=" + one.name);
  }
  if (option.get_name() == "--model") {
    for (const Model& model : model_presets()) entry.words.push_back(model.name);
  }
  return entry;
}

CommandWords words_of(const CLI::App& app, const std::string& name) {
  CommandWords command{name, app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) command.positional = completable(*option);
    for (const std::string& spelling : option->get_lnames())
      command.options.emplace_back(completable(*option)).option = spelling;
  }
  for (const CLI::App* child : app.get_subcommands({})) command.positional.words.push_back(child->get_name());
  return command;
}

std::string bash_script(const std::vector<CommandWords>& commands) {
  std::string arms;
  const auto add_arm = [&](const std::string& pattern, const Completable& entry) {
    arms += fmt::format("    {}) words={} files={} ;;\n", pattern, shell_quote(join(entry.words, " ")),
                        entry.takes_files);
  };
  for (const CommandWords& command : commands) {
    Completable anywhere = command.positional;
    for (const Completable& entry : command.options) {
      if (entry.takes_value) add_arm(command.name + ":--" + entry.option, entry);
      anywhere.words.push_back("--" + entry.option);
    }
    add_arm(command.name + ":*", anywhere);
  }
  return fmt::format(R"script(_fmoe_doctor() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command='' word words files
  local typed='' before=$((COMP_CWORD - 1))
  # Bash splits --level=quick and --require router=tuned at the sign.
  if [[ $current == = || $previous == = ]]; then
    if [[ $current == = ]]; then current=''; else ((before--)); fi
    if [[ ${{COMP_WORDS[before]}} != -* ]]; then typed=${{COMP_WORDS[before--]}}=; fi
    [[ ${{COMP_WORDS[before]}} != = ]] || ((before--))
    previous=${{COMP_WORDS[before]}}
  fi
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case $word in
      --) mapfile -t COMPREPLY < <(compgen -c -f -- "$current"); return ;;
      {}) command=${{command:-$word}} ;;
    esac
  done
  case $command:$previous in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed$current"; ! $files || compgen -f -- "$current")
  COMPREPLY=("${{COMPREPLY[@]#"$typed"}}")
}}
complete -o filenames -F _fmoe_doctor fmoe-doctor
)script",
                     join(commands.front().positional.words, "|"), arms);
}

std::string zsh_action(const Completable& entry) {
  const std::string words = join(entry.words, " ");
  if (words.empty()) return entry.takes_files ? "_files" : " ";
  return entry.takes_files ? "{compadd " + words + "; _files}" : "(" + words + ")";
}

std::string zsh_script(const std::vector<CommandWords>& commands) {
  std::string arms;
  for (const CommandWords& command : commands) {
    arms += fmt::format("  {}) _arguments -S", shell_quote(command.name));
    for (const Completable& entry : command.options) {
      std::string help;
      for (const char c : entry.help)
        help.append(contains(std::string_view("[]:"), c) ? "\\" : "").push_back(c);
      const std::string value = entry.takes_value ? ":value:" + zsh_action(entry) : "";
      arms += " \\\n    " + shell_quote(fmt::format("*--{}{}[{}]{}", entry.option,
                                                    entry.takes_value ? "=" : "", help, value));
    }
    arms += " \\\n    " + shell_quote("*:argument:" + zsh_action(command.positional)) + " ;;\n";
  }
  return fmt::format(R"script(#compdef fmoe-doctor
_fmoe-doctor() {{
  local -a before=("${{(@)words[2,CURRENT-1]}}")
  case ${{before[(r)({})]}} in
{}  esac
}}
if [[ $funcstack[1] == _fmoe-doctor ]]; then _fmoe-doctor "$@"; else compdef _fmoe-doctor fmoe-doctor; fi
)script",
                     join(commands.front().positional.words, "|"), arms);
}

std::string fish_script(const std::vector<CommandWords>& commands) {
  std::string script = "complete -c fmoe-doctor -f\n";
  const std::string no_command =
      "not __fish_seen_subcommand_from " + join(commands.front().positional.words, " ");
  const auto add_line = [&](const std::string& condition, const Completable& entry) {
    script += "complete -c fmoe-doctor -n " + shell_quote(condition);
    if (!entry.option.empty()) script += " -l " + entry.option + (entry.takes_value ? " -r" : "");
    script += entry.takes_files ? " -F" : " -f";
    if (!entry.words.empty()) script += " -a " + shell_quote(join(entry.words, " "));
    script += " -d " + shell_quote(entry.help) + "\n";
  };
  for (const CommandWords& command : commands) {
    const std::string condition =
        command.name.empty() ? no_command : "__fish_seen_subcommand_from " + command.name;
    for (const Completable& entry : command.options) add_line(condition, entry);
    if (command.name.empty()) continue;
    add_line(no_command, {.help = command.help, .words = {command.name}});
    if (command.positional.takes_value) add_line(condition, command.positional);
  }
  return script;
}

}  // namespace

std::string completion_script(const CLI::App& app, const std::string& shell) {
  std::vector<CommandWords> commands = {words_of(app, "")};
  for (const CLI::App* child : app.get_subcommands({}))
    commands.push_back(words_of(*child, child->get_name()));
  if (shell == "bash") return bash_script(commands);
  return shell == "zsh" ? zsh_script(commands) : fish_script(commands);
}

}  // namespace fmoe
