#include <iostream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/completion.hpp"
#include "cli/option_groups.hpp"
#include "cli/output.hpp"
#include "cli/serve_command.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr const char* kFooter = R"(Examples:
  fmoe-doctor check -- vllm serve M -tp 4  check the MoE layer that this command would run
  fmoe-doctor                              check every visible GPU and the installed engine
  fmoe-doctor --level quick --html r.html  a short check, with a page to read
  fmoe-doctor --baseline good.json         fail a pipeline on what got worse
  fmoe-doctor --plugin libmine.so          check your own kernel
  fmoe-doctor run -- python serve.py       start a server on the paths that passed

Exit codes: 0 safe or degraded, 1 unsafe or a failed gate, 2 bad usage or input, 3 unverified.
FMOE_<OP>_IMPL=<impl> forces a path, such as FMOE_MOE_ALIGN_IMPL=portable.)";

class Parser {
 public:
  Parser() {
    m_app.footer(kFooter);
    m_app.require_subcommand(0, 1);
    m_app.set_version_flag("--version", "fmoe-doctor " + tool_version());
    m_options.progress = std::bind_front(&Progress::show, &m_progress);
    m_options.notify = [](const std::string& message) {
      std::cerr << "fmoe-doctor: " << one_line(message) << '\n';
    };
    OptionGroups(m_app, m_options).check();
    add_host_commands();
    add_record_commands();
    add_report_commands();
    add_reference_commands();
  }

  int run(std::vector<std::string> arguments) {
    m_options.program = arguments.empty() ? "fmoe-doctor" : arguments.front();
    const auto dashes = std::ranges::find(arguments, "--");
    if (dashes != arguments.end()) m_options.command.assign(dashes + 1, arguments.end());
    std::vector<std::string> reversed(std::make_reverse_iterator(dashes), arguments.rend());
    if (!reversed.empty()) reversed.pop_back();
    try {
      m_app.parse(reversed);
    } catch (const CLI::Success& help) {
      return m_app.exit(help);
    } catch (const CLI::ParseError& error) {
      throw UsageError(fmt::format("{} (see --help)", error.what()));
    }
    const std::vector<CLI::App*> chosen = m_app.get_subcommands();
    if (chosen.empty()) return execute(check_command, "check");
    for (const CLI::Option* option : m_app.get_options()) {
      if (option->count() > 0 && chosen[0]->get_option_no_throw(option->get_name()) == nullptr) {
        throw UsageError(fmt::format("{} does not take {}", chosen[0]->get_name(), option->get_name()));
      }
    }
    m_options.fleet.check_arguments = arguments_for_nodes(*chosen[0]);
    return execute(m_handlers.at(chosen[0]), chosen[0]->get_name());
  }

 private:
  using Handler = std::function<int(const Options&)>;

  int execute(const Handler& handler, const std::string& name) const {
    if (name == "run" && m_options.command.empty()) throw UsageError("run needs a command: run -- CMD...");
    if (matches_any({"check", "status", "env", "bench", "hunt"}, name))
      return as_the_serve_command(m_options, handler);
    if (name != "run" && name != "fleet" && !m_options.command.empty())
      throw UsageError("only check, status, env, run, bench, hunt and fleet take a command after --");
    return handler(m_options);
  }

  OptionGroups command(const char* name, const char* description, const Handler& handler,
                       std::initializer_list<const char*> examples) {
    CLI::App* app = m_app.add_subcommand(name, description);
    std::string footer = "Examples:";
    for (const char* example : examples)
      footer += "\n  " + trim(fmt::format("fmoe-doctor {} {}", name, example));
    app->footer(footer);
    m_handlers[app] = handler;
    return {*app, m_options};
  }

  void add_host_commands() {
    using enum OutputKind;
    command("check", "Probe, run the suites, select, save and report (the default)", check_command,
            {"-- vllm serve ~/models/my-moe -tp 4", "--engine transformers --model ~/models/my-moe",
             "--level quick --json good.json", "--baseline good.json --junit results.xml",
             "--require moe_align=tuned --strict"})
        .check();
    command("probe", "Facts and findings about the installation, without the suites", probe_command,
            {"--redact --json bug.json", "--root snapshot"})
        .installation()
        .targets("TARGET", "What Triton is asked to compile for. Default: the host's AMD GPU")
        .diagnosis()
        .redact()
        .flag("--behaviour,--behavior", &Options::behaviour,
              "Also try pinned memory, peers, imports and compilers, as check does")
        .flag("--allow-busy", &Options::allow_busy, "With --behaviour, try a GPU that is in use")
        .timeout("For each worker. Default: 120")
        .flag("--strict", &Options::strict, "Exit 1 on a warning too")
        .outputs({json, junit, markdown, html});
    command("snapshot", "Save what probe reads, for someone else to look at", snapshot_command,
            {"--redact snapshot"})
        .subject("dir", "DIR", "A new or empty folder")
        .installation()
        .targets("TARGET", "What Triton is asked to compile for. Default: the host's AMD GPU")
        .redact();
    command("self-test", "Plant faults, and show that each is caught and avoided", self_test_command,
            {"--only histogram-fold"})
        .host()
        .level()
        .cases()
        .filters()
        .outputs({json});
    command("soak", "Build, replay and destroy executors for a long time, and watch for growth", soak_command,
            {"--duration 30m"})
        .duration()
        .host()
        .cases()
        .inject()
        .outputs({json});
    command(
        "hunt", "Spend a time on random shapes, routes and sequences of calls", hunt_command,
        {"--duration 10m --seed 7", "--plugin mine.py --only '*/plugin.*'", "-- vllm serve ~/models/my-moe"})
        .hunt();
    command("bench", "Time the implementations that passed, and select the faster", bench_command,
            {"-- vllm serve ~/models/my-moe", "--json speed.json", "--model gpt-oss-120b",
             "--only 'moe_align/*'"})
        .host()
        .model()
        .layer()
        .level()
        .cases()
        .filters()
        .outputs({json, markdown, html});
    command("compile", "Build every kernel with the installed NVRTC or hipRTC; needs no GPU", compile_command,
            {"--target sm_90,gfx942"})
        .targets("T,...", "Default: every supported one")
        .python()
        .timeout("For each program. Default: 120")
        .outputs({json});
    command("fleet", "Check many nodes through Slurm, and merge their reports", fleet_command,
            {"--partition gpu --level quick --html fleet.html",
             "--partition gpu -- vllm serve /models/my-moe -tp 8",
             "--nodes 'gpu[01-16]' --baseline good.json --reports nodes"})
        .fleet();
  }

  void add_record_commands() {
    command("status", "The saved verdict, if nothing has changed; touches no GPU", status_command,
            {"--model mixtral-8x7b", "--prometheus fmoe.prom"})
        .host()
        .model()
        .layer()
        .recorded_workload()
        .accept()
        .require()
        .strict()
        .redact()
        .every_output();
    command("env", "Print the variables that select the safe paths", env_command, {"> safe.sh"})
        .host()
        .model()
        .layer()
        .recorded_workload()
        .accept()
        .strict();
    command("run", "Start a command with those variables: run -- CMD...", run_command,
            {"--check -- python serve.py"})
        .host()
        .model()
        .layer()
        .recorded_workload()
        .accept()
        .strict()
        .level()
        .cases()
        .flag("--check", &Options::check_first, "Check first")
        .flag("--if-stale", &Options::if_stale, "Check first, unless a saved verdict holds");
    command("forget", "Drop the saved results, standing failures included", forget_command, {"--device 0"})
        .host();
  }

  void add_report_commands() {
    using enum OutputKind;
    command("diff", "Compare a report with a baseline; exit 1 on what got worse", diff_command,
            {"good.json new.json --markdown -"})
        .reports("The baseline, then the new report")
        .accept()
        .require()
        .strict()
        .outputs({json, markdown, html});
    command("reproduce", "Shrink a failure into a script and a bug report that need no fmoe-doctor",
            reproduction_command, {"report.json --out bug"})
        .reproduce();
    command("matrix", "Many reports as one compatibility table", matrix_command, {"nodes --html matrix.html"})
        .reports("Reports, or folders of them")
        .outputs({json, markdown, html});
    command("render", "Write a saved report in other formats", render_command,
            {"report.json --html report.html"})
        .reports("What --json wrote")
        .redact()
        .every_output();
  }

  void add_reference_commands() {
    command("list", "List cases, impls, rules, faults, formats, models or tensors", list_command,
            {"cases --only 'router/*'"})
        .subject("what", "WHAT", "", {"cases", "impls", "rules", "faults", "formats", "models", "tensors"})
        .host()
        .adapters()
        .model()
        .level()
        .rules()
        .filters();
    command("explain", "Describe one finding, fault, implementation or case", explain_command,
            {"triton-histogram-fold"})
        .subject("id", "ID", "As a report or `list` prints it");
    command("schema", "Print the JSON Schema of the report", schema_command, {"> report.schema.json"});
    const auto complete = [this](const Options& options) {
      print(completion_script(m_app, options.subject));
      return 0;
    };
    command("completion", "Print a shell's completion script", complete,
            {"bash > ~/.local/share/bash-completion/completions/fmoe-doctor",
             "zsh > \"${fpath[1]}/_fmoe-doctor\"", "fish > ~/.config/fish/completions/fmoe-doctor.fish"})
        .subject("shell", "SHELL", "", {"bash", "zsh", "fish"});
  }

  Progress m_progress;
  Options m_options;
  CLI::App m_app{"Checks which Mixture-of-Experts kernels are right on this machine, and selects them.",
                 "fmoe-doctor"};
  std::map<const CLI::App*, Handler> m_handlers;
};

}  // namespace

int run_command_line(const std::vector<std::string>& arguments) {
  try {
    return Parser().run(arguments);
  } catch (const UsageError& error) {
    std::cerr << "fmoe-doctor: " << one_line(error.what()) << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "fmoe-doctor: unverified, the check could not finish: " << one_line(error.what()) << '\n';
    return exit_code(Verdict::unverified, false);
  }
}

}  // namespace fmoe
