#include "cli/option_groups.hpp"

#include <charconv>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "runtime/backend.hpp"
#include "spec/serve_options.hpp"
#include "suites/faults.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

constexpr const char* kNodeGroup = "Passed to each node's check";

// CLI11 wraps negative numbers around and reads "010" as octal.
template <typename Number>
Number parse_number(const char* option, const std::string& text, Number least, Number most) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most) return value;
  throw UsageError(fmt::format("{} takes a number from {} to {}, not '{}'", option, least, most, text));
}

double parse_duration(const char* option, const std::string& text) {
  static const std::map<char, double> units = {{'s', 1}, {'m', 60}, {'h', 3600}};
  const auto unit = units.find(text.back());
  try {
    if (unit == units.end()) return parse_number("", text, 1.0, 1e6);
    const double seconds = unit->second * parse_number("", text.substr(0, text.size() - 1), 0.0, 1e6);
    return parse_number("", fmt::to_string(seconds), 1.0, 1e6);
  } catch (const UsageError&) {
    throw UsageError(
        fmt::format("{} takes a time from 1s to 277h, such as 90s, 30m or 2h, not '{}'", option, text));
  }
}

void limit_to(CLI::Option* option, const std::vector<std::string>& choices) {
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

// An empty value is nearly always an unset shell variable.
const std::string& not_empty(const std::string& option, const std::string& text) {
  if (text.empty()) throw UsageError(option + " needs a value");
  return text;
}

}  // namespace

CLI::Option* OptionGroups::value(const std::string& name, const char* type, const char* help,
                                 const Store& store) {
  const auto checked = [name, store, &options = m_options](const std::string& text) {
    store(options, not_empty(name, text));
  };
  return m_app.add_option_function<std::string>(name, checked, help)->type_name(type);
}

void OptionGroups::text(const char* name, const char* type, const char* help, std::string& field,
                        const std::vector<std::string>& choices) {
  limit_to(value(name, type, help, [&field](Options&, const std::string& text) { field = text; }), choices);
}

void OptionGroups::values(const char* name, const char* type, const char* help, const Store& store) {
  const auto each = [name, store, &options = m_options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) store(options, not_empty(name, text));
  };
  m_app.add_option_function<std::vector<std::string>>(name, each, help)
      ->type_name(type)
      ->allow_extra_args(false);
}

void OptionGroups::texts(const char* name, const char* type, const char* help,
                         std::vector<std::string>& field) {
  values(name, type, help, [&field](Options&, const std::string& text) { field.push_back(text); });
}

OptionGroups& OptionGroups::flag(const char* name, bool Options::*field, const char* help) {
  m_app.add_flag(name, m_options.*field, help);
  return *this;
}

OptionGroups& OptionGroups::subject(const char* name, const char* type, const char* help,
                                    const std::vector<std::string>& choices) {
  text(name, type, help, m_options.subject, choices);
  m_app.get_option(name)->required();
  return *this;
}

OptionGroups& OptionGroups::reports(const char* help) {
  texts("reports", "FILE", help, m_options.reports);
  m_app.get_option("reports")->required()->allow_extra_args();
  return *this;
}

// What decides the cases that run, and their verdict.
void OptionGroups::run() {
  host().model().layer().level().cases().filters().inject().diagnosis();
  values("--case", "ID", "Run only this case, listed or not; not recorded. Repeatable",
         [](Options& options, const std::string& text) { add_once(options.cases, canonical_case_id(text)); });
  implementations();
}

void OptionGroups::implementations() {
  texts("--plugin", "LIB.so|FILE.py", "Check your own kernels too. Repeatable", m_options.plugins);
  adapters();
  flag("--fail-fast", &Options::fail_fast, "Skip the rest of an implementation once it has failed");
}

OptionGroups& OptionGroups::check() {
  run();
  flag("--no-guard-bands", &Options::no_guard_bands, "Allocate exactly, for a memory checker; not recorded");
  flag("--if-stale", &Options::if_stale, "Give the saved verdict instead, if one holds");
  return redact().accept().baseline().require().strict().every_output();
}

OptionGroups& OptionGroups::hunt() {
  duration();
  value("--cases", "N", "Stop after this many for our kernels, and for each plug-in and engine",
        [](Options& options, const std::string& text) {
          options.hunted_cases = parse_number<size_t>("--cases", text, 1, 1'000'000'000);
        });
  host().model().layer().cases().filters().inject().implementations();
  using enum OutputKind;
  return redact().accept().strict().outputs({json, junit, markdown, html});
}

OptionGroups& OptionGroups::fleet() {
  FleetOptions& fleet = m_options.fleet;
  text("--nodes", "LIST", "Such as gpu[01-16]. Default: this allocation's, else every node", fleet.nodes);
  text("--partition", "NAME", "Only the nodes of this partition", fleet.partition);
  value("--deadline", "TIME", "For each node. Default: 30m", [](Options& options, const std::string& text) {
    options.fleet.deadline_seconds = parse_duration("--deadline", text);
  });
  value("--wait", "SECONDS", "For a node to be granted. Default: 10",
        [](Options& options, const std::string& text) {
          options.fleet.wait_seconds = parse_number("--wait", text, 1, 3600);
        });
  value("--parallel", "N", "Nodes at a time. Default: 128", [](Options& options, const std::string& text) {
    options.fleet.parallel = parse_number("--parallel", text, 1, 400);
  });
  text("--program", "EXE", "fmoe-doctor, as the nodes see it. Default: this file", fleet.program);
  texts("--srun-arg", "ARG", "Such as --srun-arg=--account=ops. Repeatable", fleet.srun_arguments);
  text("--reports", "DIR", "Keep each node's report as DIR/NODE.json", fleet.reports);
  accept().baseline().require().strict().outputs({OutputKind::json, OutputKind::markdown, OutputKind::html});
  m_app.option_defaults()->group(kNodeGroup);
  run();
  return *this;
}

std::vector<std::string> arguments_for_nodes(const CLI::App& fleet) {
  std::vector<std::string> arguments;
  for (const CLI::Option* option : fleet.get_options()) {
    if (option->get_group() != kNodeGroup) continue;
    for (const std::string& text : option->results()) arguments.push_back(option->get_name() + "=" + text);
  }
  return arguments;
}

OptionGroups& OptionGroups::reproduce() {
  reports("What --json wrote. The interpreter and files that it names are run");
  subject("--out", "DIR", "A new or empty folder");
  value("--case", "ID", "One of the report's failures. Default: the first",
        [](Options& options, const std::string& text) { options.cases = {canonical_case_id(text)}; });
  value("--duration", "TIME", "For shrinking. Default: 60s", [](Options& options, const std::string& text) {
    options.duration_seconds = parse_duration("--duration", text);
  });
  for (const auto& [name, type] : {std::pair("--python", "EXE"),
                                   {"--model", "NAME|DIR|FILE"},
                                   {"--plugin", "FILE"},
                                   {"--adapter", "FILE"},
                                   {"--device", "N"},
                                   {"--timeout", "SECONDS"}}) {
    value(name, type, "In place of the report's",
          [option = std::string(name)](Options& options, const std::string& text) {
            options.replaced[option] = text;
          });
  }
  return flag("--allow-busy", &Options::allow_busy, "Use a GPU that another process is using");
}

OptionGroups& OptionGroups::host() {
  text("--backend", "NAME", "Default: auto", m_options.backend, {"auto", "cuda", "hip", "vulkan", "cpu"});
  value("--device", "N,...", "Default: every visible device", [](Options& options, const std::string& text) {
    for (const std::string& part : split(text, ','))
      add_once(options.devices, parse_number("--device", part, 0, 1023));
    if (options.devices.empty()) throw UsageError("--device names no device");
  });
  return python();
}

OptionGroups& OptionGroups::python() {
  text("--python", "EXE|none", "The engine's interpreter. Default: the active environment", m_options.python);
  return *this;
}

OptionGroups& OptionGroups::adapters() {
  texts("--adapter", "FILE.py", "Add an engine of your own. Repeatable", m_options.adapters);
  return *this;
}

OptionGroups& OptionGroups::model() {
  value("--model", "NAME|DIR|FILE",
        "A preset (see: list models), folder, cached Hub id, ollama model, or config.json, GGUF or family "
        "file that the verdict must cover",
        [](Options& options, const std::string& text) {
          options.model = find_model(text);
          options.model_as_given = text;
        });
  return *this;
}

OptionGroups& OptionGroups::layer() {
  LayerOptions& layer = m_options.layer;
  text("--engine", "NAME", "With --model: only the MoE layer that this engine builds", layer.engine,
       serving_engine_names());
  text("--engine-path", "PATH", "llama_cpp's program, or the folder of its libraries. Default: on PATH",
       layer.engine_path);
  value("--tp", "N", "The engine's ranks, simulated on one device. Default: 1",
        [](Options& options, const std::string& text) {
          options.layer.tp = parse_number("--tp", text, 1, kMostRanks);
        });
  m_app.add_flag("--ep", layer.ep, "The ranks hold whole experts");
  value("--max-tokens", "N", "The longest batch. Default: the engine's own",
        [](Options& options, const std::string& text) {
          options.layer.max_tokens = parse_number("--max-tokens", text, 1, kMostLayerTokens);
        });
  value("--moe-backend", "NAME|all", "Default: the engine's choice, and others if that fails",
        [](Options& options, const std::string& text) {
          if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
            throw UsageError("--moe-backend takes a name such as triton, or all, not '" + text + "'");
          // vLLM's word for its own choice is transformers' name for a back end, which is also its own
          // choice.
          options.layer.backend = text == "auto" ? "" : text;
        });
  return *this;
}

OptionGroups& OptionGroups::level() {
  const auto store = [](Options& options, const std::string& text) {
    options.level = from_name<Level>(text);
  };
  limit_to(value("--level", "LEVEL", "Default: standard", store), {"quick", "standard", "deep"});
  return *this;
}

OptionGroups& OptionGroups::cases() {
  value("--seed", "N", "Default: 0", [](Options& options, const std::string& text) {
    // Larger integers do not survive every JSON reader.
    options.seed = parse_number<uint64_t>("--seed", text, 0, (uint64_t{1} << 53) - 1);
  });
  timeout("For each case. Default: 120");
  return flag("--allow-busy", &Options::allow_busy, "Check a GPU that another process is using");
}

OptionGroups& OptionGroups::filters() {
  texts("--only", "GLOB", "Only the ids that match; * also matches /. Repeatable", m_options.only);
  texts("--skip", "GLOB", "Leave out the ids that match. Repeatable", m_options.skip);
  return *this;
}

OptionGroups& OptionGroups::inject() {
  value("--inject", "FAULT", "Plant a fault (see: list faults)",
        [](Options& options, const std::string& text) { options.inject = find_fault(text).id; });
  return *this;
}

OptionGroups& OptionGroups::timeout(const char* help) {
  value("--timeout", "SECONDS", help, [](Options& options, const std::string& text) {
    options.timeout = parse_number("--timeout", text, 0.001, 1e6);
  });
  return *this;
}

OptionGroups& OptionGroups::duration() {
  value("--duration", "TIME", "For each device, such as 90s, 30m or 2h. Default: 5m",
        [](Options& options, const std::string& text) {
          options.duration_seconds = parse_duration("--duration", text);
        });
  return *this;
}

OptionGroups& OptionGroups::targets(const char* type, const char* help) {
  values("--target", type, help, [](Options& options, const std::string& text) {
    const std::vector<std::string> targets = split(lower(text), ',');
    if (targets.empty()) throw UsageError("--target names no target");
    for (const std::string& target : targets) {
      if (!backend_of_target(target))
        throw UsageError(fmt::format("--target takes names such as sm_90 and gfx942, not '{}'", target));
      add_once(options.targets, target);
    }
  });
  return *this;
}

OptionGroups& OptionGroups::rules() {
  texts("--rules", "FILE", "More rules, as JSON. Repeatable", m_options.rules);
  return *this;
}

OptionGroups& OptionGroups::installation() {
  text("--root", "DIR", "Read the host's files from a copy, such as a snapshot", m_options.root);
  texts("--site-packages", "DIR", "Read packages from here, and run no interpreter. Repeatable",
        m_options.site_packages);
  text("--engine-path", "PATH", "A llama.cpp or ollama to read too, beside those on PATH",
       m_options.probed_engine);
  return python();
}

OptionGroups& OptionGroups::diagnosis() {
  text("--workload", "NAME",
       "With lora, a broken training contract is an error; train adds the layer's gradients. Default: serve",
       m_options.workload, {"serve", "lora", "train"});
  return rules();
}

// `lora` has no record of its own, so a saved verdict could not answer for it.
OptionGroups& OptionGroups::recorded_workload() {
  text("--workload", "NAME", "With train, the layer's gradients must have passed too. Default: serve",
       m_options.workload, {"serve", "train"});
  return *this;
}

OptionGroups& OptionGroups::redact() {
  return flag("--redact", &Options::redact, "Leave out host and user names and GPU serials");
}

OptionGroups& OptionGroups::accept() {
  values("--accept", "FILE",
         "Known failures, each with a reason and a last day; they only degrade. Repeatable",
         [](Options& options, const std::string& text) {
           options.acceptance_files.push_back(text);
           std::ranges::move(read_acceptances(text), std::back_inserter(options.acceptances));
         });
  return *this;
}

OptionGroups& OptionGroups::baseline() {
  text("--baseline", "FILE", "Exit 1 on a new failure, a fall back or a lost pass, against this report",
       m_options.baseline);
  return *this;
}

OptionGroups& OptionGroups::require() {
  texts("--require", "OP=IMPL", "Exit 1 unless this is selected on every device. Repeatable",
        m_options.requirements);
  return *this;
}

OptionGroups& OptionGroups::strict() { return flag("--strict", &Options::strict, "Exit 1 when degraded"); }

OptionGroups& OptionGroups::outputs(std::initializer_list<OutputKind> kinds) {
  static const std::map<OutputKind, const char*> help = {
      {OutputKind::json, "Write JSON"},
      {OutputKind::junit, "Write JUnit XML"},
      {OutputKind::markdown, "Write Markdown, for a step summary or a bug report"},
      {OutputKind::html, "Write one self-contained page"},
      {OutputKind::prometheus, "Write metrics for node_exporter's textfile collector"},
      {OutputKind::labels, "Write labels for node-feature-discovery"}};
  for (const OutputKind kind : kinds) {
    value("--" + name_of(kind), "FILE|-", help.at(kind), [kind](Options& options, const std::string& text) {
      options.outputs[kind] = text;
    })->group("Outputs");
  }
  return *this;
}

OptionGroups& OptionGroups::every_output() {
  using enum OutputKind;
  return outputs({json, junit, markdown, html, prometheus, labels});
}

}  // namespace fmoe
