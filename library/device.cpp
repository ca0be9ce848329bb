#include "library/device.hpp"

#include <fmt/format.h>

namespace fmoe::library {
namespace {

bool is_offered(const std::string& op) { return matches_any({"moe_align", "router", "experts_*"}, op); }

// By what the device says of itself, so the process's masks need not be the check's.
const DeviceRecord& record_of(const Record& record, const DeviceInfo& info, int ordinal) {
  std::string key = info.uuid;
  // Partitions that share a UUID are told apart by a suffix, which only the same masks can give.
  const auto view = record.views.find(view_key(device_masks()));
  if (view != record.views.end() && ordinal < std::ssize(view->second.uuids) &&
      view->second.uuids[ordinal].starts_with(key + "-"))
    key = view->second.uuids[ordinal];
  const std::string name = fmt::format("device {} ({}, {})", ordinal, info.name, info.uuid);
  const auto found = record.devices.find(key);
  if (found == record.devices.end()) throw Failure(FMOE_NO_RECORD, name + " has no record; run fmoe-doctor");
  const DeviceRecord& known = found->second;
  require(known.complete, "the record of " + name + " is incomplete: its last check did not finish",
          FMOE_INCOMPLETE_RECORD);
  require(known.device.not_run.empty(), name + " was not checked: " + known.device.not_run, FMOE_NO_RECORD);
  require(known.device.arch == info.arch,
          fmt::format("{} is {}, and was checked as {}; run fmoe-doctor", name, info.arch, known.device.arch),
          FMOE_STALE_RECORD);
  return known;
}

}  // namespace
}  // namespace fmoe::library

fmoe_device::fmoe_device(const fmoe_record& record, int ordinal) : m_backend(record.saved.report.backend) {
  using namespace fmoe::library;
  require(ordinal >= 0 && (m_backend != "cpu" || ordinal == 0),
          fmt::format("the {} back end has no device {}", m_backend, ordinal));
  m_attachment =
      fmoe::attach_device({m_backend, ordinal, record.saved.host.hip.runtime, record.record.api_version});
  const fmoe::DeviceRecord& known = record_of(record.record, info(), ordinal);
  select(known, record.saved.overrides);
  m_attachment->run(nullptr, [&] { load_code(known.device.code, record.code_directory); });
}

fmoe_device::~fmoe_device() {
  try {
    m_attachment->run(nullptr, [&] { m_launcher.reset(); });
  } catch (const fmoe::DeviceError&) {
    // The context has gone, and the code with it.
    static_cast<void>(m_launcher.release());
  }
}

void fmoe_device::select(const fmoe::DeviceRecord& known, const fmoe::Overrides& overrides) {
  using namespace fmoe;
  m_choices = decide(known.device, known.outcomes, overrides).choices;
  for (const Choice& choice : m_choices) {
    if (!choice.engine.empty() || !choice.impl || !library::is_offered(choice.op)) continue;
    std::vector<std::string>& safe = m_safe[choice.op] = {*choice.impl};
    for (const Outcome& outcome : known.outcomes) {
      const Implementation& other = outcome.implementation;
      if (choice.forced || other.op != choice.op || other.role != Role::own || other.only_if_forced) continue;
      const Decision if_forced = decide(known.device, known.outcomes, {.own = {{other.op, other.name}}});
      if (library::selected_in(if_forced.choices, other.op.c_str()) != nullptr) add_once(safe, other.name);
    }
  }
}

void fmoe_device::load_code(const fmoe::Json& origins, const std::filesystem::path& directory) {
  using namespace fmoe;
  Launcher::Modules modules;
  for (const Program& program : kernel_programs()) {
    // One operation's launcher may call another's program, so it is all or none.
    if (m_safe.empty() || !library::is_offered(program.name)) continue;
    const std::string hash = origins.value(program.name, Json::object()).value("hash", "");
    modules[program.name] = m_attachment->load(program, hash, directory);
    library::require(modules[program.name] != nullptr,
                     fmt::format("the code of {} that passed is missing from {}, or damaged; run fmoe-doctor",
                                 program.name, directory.string()),
                     FMOE_STALE_RECORD);
  }
  m_launcher = std::make_unique<Launcher>(m_attachment->device(), m_attachment->stream(), std::move(modules));
}

const std::vector<std::string>& fmoe_device::safe_implementations(const std::string& op) const {
  if (const auto found = m_safe.find(op); found != m_safe.end()) return found->second;
  const auto choice = std::ranges::find_if(
      m_choices, [&](const fmoe::Choice& other) { return other.op == op && other.engine.empty(); });
  throw fmoe::library::Failure(FMOE_NOT_SELECTED,
                               fmt::format("no implementation of {} is selected: {}", op,
                                           choice == m_choices.end() ? "none ran" : choice->reason));
}

void fmoe_device::launch(void* stream, const std::function<void(fmoe::Launcher&)>& body) {
  fmoe::library::require(m_backend != "cpu" || stream == nullptr, "the cpu back end takes no stream");
  const std::lock_guard lock(m_mutex);
  m_attachment->run(stream, [&] { body(*m_launcher); });
}

fmoe_status fmoe_attach(const fmoe_record* record, int ordinal, fmoe_device** device) {
  using namespace fmoe::library;
  return guarded([&] {
    fmoe_device*& result = output(device);
    if (record == nullptr) throw Failure(FMOE_NO_RECORD, "no record is loaded");
    result = new fmoe_device(*record, ordinal);
  });
}

void fmoe_detach(fmoe_device* device) { delete device; }

const char* fmoe_device_selected(const fmoe_device* device, const char* op) {
  return device == nullptr ? nullptr : fmoe::library::selected_in(device->choices(), op);
}
