#include "library/record.hpp"

#include "library/boundary.hpp"

namespace fmoe::library {
namespace {

RecordChoice choose_record(const fmoe_load_options* given) {
  const fmoe_load_options options = given == nullptr
                                        ? fmoe_load_options{}
                                        : read_sized(given, FMOE_SIZE_THROUGH(fmoe_load_options, python));
  const std::string backend = options.backend == nullptr ? "" : options.backend;
  require(contains(std::array{"", "cuda", "hip", "cpu"}, backend),
          "backend '" + backend + "' is unknown; valid: cuda, hip, cpu");
  return {backend, options.python == nullptr ? "" : options.python, []() -> std::string {
            throw Failure(FMOE_NO_RECORD, "there is no record of a check on this host; run fmoe-doctor");
          }};
}

std::string report_text(const Saved& saved, const Record& record) {
  Json report = saved.report;
  report["common_selection"] = saved.choices;
  std::vector<std::string> engines;
  for (const Implementation& implementation : record.implementations) {
    if (!implementation.engine.empty()) add_once(engines, implementation.engine);
  }
  report["known_engines"] = engines;
  report["python_path"] = saved.host.python.path;
  return dump_json(report);
}

std::unique_ptr<fmoe_record> load(const fmoe_load_options* options) {
  const RecordChoice choice = choose_record(options);
  Saved saved = load_saved(choice, {.in_engine_process = true});
  const std::string reason = saved.report.reason;
  require(!saved.stale, reason, FMOE_STALE_RECORD);
  Record record = std::exchange(saved.record, {}).value_or(Record{});
  require(!record.devices.empty(), reason, FMOE_NO_RECORD);
  require(std::ranges::any_of(record.devices, [](const auto& device) { return device.second.complete; }),
          "the record is incomplete: its last check did not finish; run fmoe-doctor", FMOE_INCOMPLETE_RECORD);
  auto loaded = std::make_unique<fmoe_record>();
  loaded->code_directory = fs::absolute(choice.store.code_directory(choice.backend, choice.interpreter));
  loaded->verdict = name_of(saved.report.verdict);
  loaded->report = report_text(saved, record);
  loaded->saved = std::move(saved);
  loaded->record = std::move(record);
  return loaded;
}

}  // namespace

const char* selected_in(const std::vector<Choice>& choices, const char* op) {
  for (const Choice& choice : choices) {
    if (op != nullptr && choice.op == op && choice.engine.empty() && choice.impl) return choice.impl->c_str();
  }
  return nullptr;
}

}  // namespace fmoe::library

fmoe_status fmoe_load(const fmoe_load_options* options, fmoe_record** record) {
  using namespace fmoe::library;
  return guarded([&] {
    fmoe_record*& result = output(record);
    result = load(options).release();
  });
}

void fmoe_unload(fmoe_record* record) { delete record; }

const char* fmoe_verdict(const fmoe_record* record) {
  return record == nullptr ? "unverified" : record->verdict.c_str();
}

const char* fmoe_selected(const fmoe_record* record, const char* op) {
  return record == nullptr ? nullptr : fmoe::library::selected_in(record->saved.choices, op);
}

const char* fmoe_report(const fmoe_record* record) {
  return record == nullptr ? nullptr : record->report.c_str();
}
