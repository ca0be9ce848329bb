#include <charconv>
#include <cmath>
#include <iostream>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "core/model.hpp"
#include "core/text.hpp"
#include "runtime/backend.hpp"
#include "suites/faults.hpp"

namespace fmoe {
namespace {

constexpr const char* kFooter = R"(Examples:
  fmoe-doctor                              check every visible GPU and the installed engine
  fmoe-doctor --level quick --json r.json  a short check, keeping the report
  fmoe-doctor --plugin libmine.so          check your own kernel
  fmoe-doctor run -- python serve.py       start a server on the paths that passed

Exit codes: 0 safe or degraded, 1 unsafe, 2 bad usage or input, 3 unverified.
FMOE_<OP>_IMPL=<impl> forces a path, such as FMOE_MOE_ALIGN_IMPL=portable.)";

// CLI11 wraps negative numbers around and reads "010" as octal.
template <typename Number>
Number parse_number(const char* option, const std::string& text, Number least, Number most) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most) return value;
  throw UsageError(fmt::format("{} takes a number from {} to {}, not '{}'", option, least, most, text));
}

double parse_duration(const std::string& text) {
  static const std::map<char, double> units = {{'s', 1}, {'m', 60}, {'h', 3600}};
  const auto unit = units.find(text.back());
  try {
    if (unit == units.end()) return parse_number("", text, 1.0, 1e6);
    const double seconds = unit->second * parse_number("", text.substr(0, text.size() - 1), 0.0, 1e6);
    return parse_number("", fmt::to_string(seconds), 1.0, 1e6);
  } catch (const UsageError&) {
    throw UsageError(
        fmt::format("--duration takes a time from 1s to 277h, such as 90s, 30m or 2h, not '{}'", text));
  }
}

class Parser {
 public:
  Parser() {
    m_app.footer(kFooter);
    m_app.require_subcommand(0, 1);
    m_app.set_version_flag("--version", "fmoe-doctor " + tool_version());
    add_check_options(m_app);
    add_check_options(
        command("check", "Probe, run the suites, select, save and report (the default)", check_command));

    CLI::App& status =
        command("status", "The saved verdict, if nothing has changed; touches no GPU", status_command);
    add_record_options(status);
    add_json_option(status);
    add_record_options(command("env", "Print the variables that select the safe paths", env_command));
    CLI::App& run = command("run", "Start a command with those variables: run -- CMD...", run_command);
    add_record_options(run);
    add_run_options(run);
    run.add_flag("--check", m_options.check_first, "Check first");
    add_host_options(command("forget", "Drop the saved results, standing failures included", forget_command));

    CLI::App& list = command("list", "List cases, impls, rules, faults or models", list_command);
    list.add_option("what", m_options.subject)
        ->required()
        ->check(CLI::IsMember({"cases", "impls", "rules", "faults", "models"}));
    add_host_options(list);
    add_model_option(list);
    add_level_option(list);
    add_rules_option(list);
    add_filter_options(list);
    command("explain", "Describe one finding, fault, implementation or case", explain_command)
        .add_option("id", m_options.subject)
        ->required();
    command("schema", "Print the JSON Schema of the report", schema_command);

    CLI::App& self_test =
        command("self-test", "Plant faults, and show that each is caught and avoided", self_test_command);
    add_host_options(self_test);
    add_run_options(self_test);
    add_filter_options(self_test);
    add_json_option(self_test);

    CLI::App& soak = command(
        "soak", "Build, replay and destroy executors for a long time, and watch for growth", soak_command);
    value(soak, "--duration", "TIME", "For each device, such as 90s, 30m or 2h. Default: 5m",
          [this](const std::string& text) { m_options.soak_seconds = parse_duration(text); });
    add_host_options(soak);
    add_case_options(soak);
    add_inject_option(soak);
    add_json_option(soak);

    CLI::App& compile = command(
        "compile", "Build every kernel with the installed NVRTC or hipRTC; needs no GPU", compile_command);
    add_target_option(compile, "T,...", "Default: every supported one");
    add_python_option(compile);
    add_timeout_option(compile, "For each program. Default: 120");
    add_json_option(compile);

    CLI::App& probe =
        command("probe", "Facts and findings about the installation; launches no kernel", probe_command);
    add_subject_options(probe);
    add_target_option(probe, "TARGET", "What Triton is asked to compile for. Default: the host's AMD GPU");
    add_python_option(probe);
    add_diagnosis_options(probe);
    probe.add_flag("--behaviour,--behavior", m_options.behaviour,
                   "Also try the driver, pinned memory, peers and compilers, as check does");
    probe.add_flag("--allow-busy", m_options.allow_busy, "With --behaviour, try a GPU that is in use");
    add_timeout_option(probe, "For each worker. Default: 120");
    add_json_option(probe);

    CLI::App& snapshot =
        command("snapshot", "Save what probe reads, for someone else to look at", snapshot_command);
    snapshot.add_option("dir", m_options.subject, "A new or empty folder")->required();
    add_subject_options(snapshot);
    add_python_option(snapshot);
    add_redact_option(snapshot);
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
    if (chosen.empty()) return execute(check_command);
    for (const CLI::Option* option : m_app.get_options()) {
      if (option->count() > 0 && chosen[0]->get_option_no_throw(option->get_name()) == nullptr) {
        throw UsageError(fmt::format("{} does not take {}", chosen[0]->get_name(), option->get_name()));
      }
    }
    return execute(m_handlers.at(chosen[0]));
  }

 private:
  using Handler = int (*)(const Options&);

  int execute(Handler handler) const {
    if ((handler == run_command) == m_options.command.empty()) {
      throw UsageError(handler == run_command ? "run needs a command: run -- CMD..."
                                              : "only run takes a command after --");
    }
    return handler(m_options);
  }

  CLI::App& command(const char* name, const char* description, Handler handler) {
    CLI::App* app = m_app.add_subcommand(name, description);
    app->footer("");
    m_handlers[app] = handler;
    return *app;
  }

  // An empty value is nearly always an unset shell variable.
  template <typename Store>
  static CLI::Option* value(CLI::App& app, const char* name, const char* type, const char* help,
                            Store store) {
    const auto checked = [=](const std::string& text) {
      if (text.empty()) throw UsageError(fmt::format("{} needs a value", name));
      store(text);
    };
    return app.add_option_function<std::string>(name, checked, help)->type_name(type);
  }

  static void values(CLI::App& app, const char* name, const char* type, const char* help,
                     std::vector<std::string>& all) {
    const auto append = [&all](const std::vector<std::string>& texts) {
      all.insert(all.end(), texts.begin(), texts.end());
    };
    app.add_option_function<std::vector<std::string>>(name, append, help)
        ->type_name(type)
        ->allow_extra_args(false);
  }

  void add_host_options(CLI::App& app) {
    value(app, "--backend", "NAME", "Default: auto", [this](const std::string& text) {
      m_options.backend = text;
    })->check(CLI::IsMember({"auto", "cuda", "hip", "cpu"}));
    value(app, "--device", "N,...", "Default: every visible device", [this](const std::string& text) {
      for (const std::string& part : split(text, ','))
        add_once(m_options.devices, parse_number("--device", part, 0, 1023));
      if (m_options.devices.empty()) throw UsageError("--device names no device");
    });
    add_python_option(app);
  }

  void add_target_option(CLI::App& app, const char* type, const char* help) {
    const auto add_targets = [this](const std::vector<std::string>& lists) {
      const std::vector<std::string> targets = split(lower(join(lists, ",")), ',');
      if (targets.empty()) throw UsageError("--target names no target");
      for (const std::string& target : targets) {
        if (!backend_of_target(target))
          throw UsageError(fmt::format("--target takes names such as sm_90 and gfx942, not '{}'", target));
        add_once(m_options.targets, target);
      }
    };
    app.add_option_function<std::vector<std::string>>("--target", add_targets, help)
        ->type_name(type)
        ->allow_extra_args(false);
  }

  void add_rules_option(CLI::App& app) {
    values(app, "--rules", "FILE", "More rules, as JSON. Repeatable", m_options.rules);
  }

  void add_subject_options(CLI::App& app) {
    value(app, "--root", "DIR", "Read the host's files from a copy, such as a snapshot",
          [this](const std::string& text) { m_options.root = text; });
    values(app, "--site-packages", "DIR", "Read packages from here, and run no interpreter. Repeatable",
           m_options.site_packages);
  }

  void add_redact_option(CLI::App& app) {
    app.add_flag("--redact", m_options.redact, "Leave out host and user names and GPU serials");
  }

  void add_diagnosis_options(CLI::App& app) {
    add_rules_option(app);
    add_redact_option(app);
    value(app, "--workload", "NAME", "With lora, a broken training contract is an error. Default: serve",
          [this](const std::string& text) { m_options.workload = text; })
        ->check(CLI::IsMember({"serve", "lora"}));
  }

  void add_python_option(CLI::App& app) {
    value(app, "--python", "EXE|none", "The engine's interpreter. Default: the active environment",
          [this](const std::string& text) { m_options.python = text; });
  }

  void add_model_option(CLI::App& app) {
    value(app, "--model", "NAME|DIR|FILE",
          "A preset (see: list models), Hugging Face folder or config.json that the verdict must cover",
          [this](const std::string& text) {
            m_options.model = find_model(text);
            m_options.model_as_given = text;
          });
  }

  void add_record_options(CLI::App& app) {
    add_host_options(app);
    add_model_option(app);
    app.add_flag("--strict", m_options.strict, "Exit 1 when degraded");
  }

  void add_level_option(CLI::App& app) {
    value(app, "--level", "LEVEL", "Default: standard", [this](const std::string& text) {
      m_options.level = from_name<Level>(text);
    })->check(CLI::IsMember({"quick", "standard", "deep"}));
  }

  void add_run_options(CLI::App& app) {
    add_level_option(app);
    add_case_options(app);
  }

  void add_case_options(CLI::App& app) {
    value(app, "--seed", "N", "Default: 0", [this](const std::string& text) {
      // Larger integers do not survive every JSON reader.
      m_options.seed = parse_number<uint64_t>("--seed", text, 0, (uint64_t{1} << 53) - 1);
    });
    add_timeout_option(app, "For each case. Default: 120");
    app.add_flag("--allow-busy", m_options.allow_busy, "Check a GPU that another process is using");
  }

  void add_timeout_option(CLI::App& app, const char* help) {
    value(app, "--timeout", "SECONDS", help, [this](const std::string& text) {
      m_options.timeout = parse_number("--timeout", text, 0.001, 1e6);
    });
  }

  void add_filter_options(CLI::App& app) {
    values(app, "--only", "GLOB", "Only the ids that match; * also matches /. Repeatable", m_options.only);
    values(app, "--skip", "GLOB", "Leave out the ids that match. Repeatable", m_options.skip);
  }

  void add_json_option(CLI::App& app) {
    value(app, "--json", "FILE|-", "Write JSON", [this](const std::string& text) { m_options.json = text; });
  }

  void add_inject_option(CLI::App& app) {
    value(app, "--inject", "FAULT", "Plant a fault (see: list faults)",
          [this](const std::string& text) { m_options.inject = find_fault(text).id; });
  }

  void add_check_options(CLI::App& app) {
    add_record_options(app);
    add_run_options(app);
    add_filter_options(app);
    values(app, "--plugin", "LIB.so", "Check a library's kernels too. Repeatable", m_options.plugins);
    add_inject_option(app);
    add_diagnosis_options(app);
    app.add_flag("--fail-fast", m_options.fail_fast, "Skip the rest of an implementation once it has failed");
    app.add_flag("--no-guard-bands", m_options.no_guard_bands,
                 "Allocate exactly, for a memory checker; not recorded");
    add_json_option(app);
  }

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
