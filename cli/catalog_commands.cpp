// The commands that describe what the doctor knows. They run nothing.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/format_help.hpp"
#include "cli/output.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "doctor/user_engines.hpp"
#include "harness/plan.hpp"
#include "probes/rules/rules.hpp"
#include "reports/findings.hpp"
#include "reports/json_report.hpp"
#include "spec/known_faults.hpp"
#include "spec/layer_tensors.hpp"
#include "spec/model.hpp"
#include "spec/serve_options.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

using Listing = std::vector<std::pair<std::string, std::string>>;

bool would_emulate(const Options& options) {
  const bool automatic = options.backend.empty() || options.backend == "auto";
  return (automatic ? likely_backend(probe_gpus(Tree("/"))) : options.backend) == "cpu";
}

// It starts Python, and makes the user's engines known.
std::vector<std::string> engines_to_run(const Options& options) {
  std::vector<Finding> ignored;
  const PythonEnvironment python = python_for(options, ignored);
  return find_engines(options, python,
                      {.python = python.executable, .on_cpu = would_emulate(options), .only_lists = true})
      .to_run;
}

// What `check` would run with the same options.
Listing case_rows(const Options& options) {
  const bool emulated = would_emulate(options);
  std::vector<Implementation> implementations = own_implementations();
  for (const std::string& engine : engines_to_run(options))
    std::ranges::copy(engine_named(engine).implementations, std::back_inserter(implementations));
  Listing rows;
  for (const Job& job : plan_jobs(implementations, run_options(options), emulated)) {
    rows.emplace_back(job.test->id(job.implementation.name, job.mode), "");
  }
  return rows;
}

Listing model_rows(const Options& options) {
  Listing rows;
  for (const Model& model : options.model ? std::vector{*options.model} : model_presets()) {
    const std::vector<Model> kinds = kinds_of(model);
    for (const Model& kind : kinds) {
      const std::vector<int>& indices = kind.layer.indices;
      const std::string where =
          fmt::format(" ({} from layer {})", count_of(indices.size(), "layer"), indices.front());
      rows.emplace_back(model.name, summary_of(kind.layer) + (kinds.size() > 1 ? where : ""));
    }
  }
  return rows;
}

Listing tensor_rows(const Options& options) {
  if (!options.model) throw UsageError("list tensors needs --model");
  const MoeLayer& layer = options.model->layer;
  Listing rows;
  for (const BlockTensor& tensor : block_tensors(layer, layer.indices.front()))
    rows.emplace_back(one_line(tensor.name), fmt::format("{}", tensor.shape));
  return rows;
}

Listing rows_of(const Options& options) {
  Listing rows;
  if (options.subject == "cases") return case_rows(options);
  if (options.subject == "impls") {
    if (!options.adapters.empty() || !options.python.empty()) engines_to_run(options);
    for (const Implementation& implementation : builtin_implementations())
      rows.emplace_back(implementation.key(), implementation.description);
  } else if (options.subject == "rules") {
    for (const Json& rule : load_rules(options.rules))
      rows.emplace_back(one_line(rule["id"].get<std::string>()),
                        one_line(rule["symptom"].get<std::string>()));
    for (const FindingText& text : finding_texts()) rows.emplace_back(text.id, text.summary);
  } else if (options.subject == "formats") {
    rows = format_rows();
  } else if (options.subject == "faults") {
    for (const PlantedFault& fault : planted_faults())
      rows.emplace_back(fault.id, fault.op + ": " + fault.description);
  } else {
    rows = options.subject == "tensors" ? tensor_rows(options) : model_rows(options);
  }
  std::erase_if(rows, [&](const auto& row) { return !passes_filters(row.first, run_options(options)); });
  return rows;
}

std::string describe_tensors(const std::vector<TensorSpec>& tensors) {
  std::vector<std::string> parts;
  parts.reserve(tensors.size());
  for (const TensorSpec& tensor : tensors)
    parts.push_back(fmt::format("{} {}{}", tensor.name, name_of(tensor.dtype), tensor.shape));
  return parts.empty() ? "none" : join(parts, ", ");
}

std::string when_it_runs(const Case& test) {
  static const std::map<Reach, std::string> places = {{Reach::everywhere, "on every back end"},
                                                      {Reach::not_emulated, "wherever it is not emulated"},
                                                      {Reach::gpu, "on a GPU"}};
  if (!test.listed) return "only when --case names it";
  return fmt::format("from the {} level, {}", name_of(test.level), places.at(test.reach));
}

std::optional<std::string> explain_case(const std::string& text, const std::string& program) {
  if (std::ranges::count(text, '/') < 2) return std::nullopt;
  const CaseId id = parse_case_id(canonical_case_id(text));
  if (!id.impl.starts_with("plugin.") && !users_engine_in(id.impl) &&
      std::ranges::count(builtin_implementations(), id.op + "/" + id.impl, &Implementation::key) == 0)
    throw UsageError(fmt::format("{} has no implementation '{}' (see: list impls)", id.op, id.impl));
  const Case& test = case_named(id);
  return fmt::format(
      "{}\n\nmode     {}\nruns     {}\nmodels   {}\ninputs   {}\nresident {}\noutputs  {}\nrepeat   {} "
      "--case {}\n",
      suite_of(test.op).description,
      id.mode == Mode::eager ? "called directly, with new inputs each time"
                             : "captured once, then replayed with new inputs each time",
      when_it_runs(test), test.models.empty() ? "none" : join(test.models, ", "),
      describe_tensors(test.signature.inputs), describe_tensors(test.signature.fixed),
      describe_tensors(test.signature.outputs), shell_quote(program), shell_quote(id.text()));
}

// The operation, a back end or a case. An engine's back ends are known only once it has been asked.
std::optional<std::string> explain_layer(const std::string& subject) {
  const auto is_of_engine = [&](const std::string& engine) {
    return subject.starts_with("layer/" + engine + ".");
  };
  if (subject != "layer" && !contains(serving_engine_names(), subject) &&
      std::ranges::none_of(serving_engine_names(), is_of_engine))
    return std::nullopt;
  return "A model's whole MoE block, which the engine builds from drawn weights. Its cases read "
         "layer/ENGINE.BACKEND/MODE/PARAMETERS.\n\n"
         "T         the tokens in the batch\n"
         "rows      pool: each token once; uniform: all in turn; skewed: mostly one; padded: NaN in the last "
         "rows\n"
         "rank      the one that was called; all, for the sum of the ranks\n"
         "layer     the first of a rarer kind of the model's layers\n"
         "compiled  under torch.compile\n"
         "decoding  through the kernels that decode, and not those of a prefill\n"
         "dy        a training step, with that kind of gradient at the output\n\n"
         "To run one, give check the same model and engine, and --case. docs/layer.md has the method.\n";
}

// `subject` is a known fault, an implementation or a case.
std::string known_faults_of(const std::string& subject) {
  std::string text;
  for (const KnownFault& fault : known_faults()) {
    const auto is_of_it = [&](const std::string& pattern) { return pattern.starts_with(subject + "/"); };
    const bool is_its_implementation = contains(subject, '.') && std::ranges::any_of(fault.cases, is_of_it);
    if (subject != fault.id && !is_its_implementation &&
        !fault.explains({.id = subject, .status = Status::fail}))
      continue;
    text += fmt::format("\n{} is {}\n{}\n", fault.id, fault.description(),
                        trim(fault.way_round + "\n" + fault.upstream));
  }
  return text;
}

std::optional<std::string> explanation(const std::string& id, const std::string& program) {
  for (const FindingText& text : finding_texts()) {
    if (text.id == id) return fmt::format("A finding: {}.\n\n{}\n", text.summary, text.explanation);
  }
  for (const Json& rule : load_rules({})) {
    if (rule["id"] == id)
      return fmt::format("A rule: {}.\n\n{}\n", rule["symptom"].get<std::string>(), dump_json(rule, 2));
  }
  for (const PlantedFault& fault : planted_faults()) {
    if (fault.id != id) continue;
    return fmt::format(
        "A fault planted in {}: {}.\n\nThe {} level catches it. See it with: {} --inject {}\n",
        fault.kernel == KernelFault::none ? "the runtime" : fault.op + "/" + join(fault.victims, ", "),
        fault.description, name_of(fault.level), shell_quote(program), id);
  }
  for (const Implementation& implementation : builtin_implementations()) {
    if (implementation.key() != id) continue;
    return fmt::format("An implementation ({}): {}.\n\n{}\n", name_of(implementation.role),
                       implementation.description, suite_of(implementation.op).description);
  }
  for (const Suite& suite : suites()) {
    if (suite.op == id)
      return fmt::format("An operation. {}\n{} forces its path.\n", suite.description, override_variable(id));
  }
  if (auto text = explain_layer(id)) return text;
  if (auto text = explain_format(id)) return text;
  return explain_case(id, program);
}

}  // namespace

int list_command(const Options& options) {
  const Listing rows = rows_of(options);
  if (rows.empty()) throw UsageError("the filters leave no " + options.subject);
  size_t width = 0;
  for (const auto& [id, text] : rows) width = std::max(width, id.size());
  std::string listing;
  for (const auto& [id, text] : rows) listing += trim(fmt::format("{:<{}}  {}", id, width, text)) + "\n";
  print(listing);
  return 0;
}

int explain_command(const Options& options) {
  const auto text = explanation(options.subject, options.program);
  const std::string faults = known_faults_of(options.subject);
  if (!text && faults.empty())
    throw UsageError(
        fmt::format("'{}' is no finding, fault, implementation or case (see: list)", options.subject));
  print(one_line(options.subject) + "\n" + text.value_or("") + faults);
  return 0;
}

int schema_command(const Options&) {
  print(report_schema());
  return 0;
}

}  // namespace fmoe
