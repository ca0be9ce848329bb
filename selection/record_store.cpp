#include "selection/record_store.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/hash.hpp"

namespace fmoe {
namespace {

constexpr const char* kLastRun = "last-run.json";

// The checksum catches damage that is still valid JSON, which could otherwise drop a failure.
void write_checked(const fs::path& path, const Json& content) {
  const Json file = {
      {"schema_version", kSchemaVersion}, {"checksum", digest(dump_json(content))}, {"content", content}};
  write_file(path, dump_json(file, 1) + "\n");
}

template <typename Content>
Content read_checked(const fs::path& path) {
  const Json file = read_json(path);
  try {
    if (file.at("schema_version") != kSchemaVersion)
      throw UsageError(path.string() + " is from a later release");
    if (file.at("checksum") == digest(dump_json(file.at("content"))))
      return file.at("content").get<Content>();
  } catch (const Json::exception&) {
    // Reported below.
  } catch (const std::invalid_argument&) {
    // Likewise.
  }
  throw UsageError(path.string() + " is damaged");
}

}  // namespace

RecordStore::RecordStore(const fs::path& state_directory, const std::string& host)
    : m_directory(state_directory.empty() ? fs::path() : state_directory / ("host-" + host)) {}

fs::path RecordStore::record_path(const std::string& backend, const std::string& interpreter) const {
  if (interpreter.empty()) return m_directory / (backend + "-no-python.json");
  // The folder tells virtual environments apart; the target makes `python` and `python3` one.
  std::error_code error;
  const fs::path folder = fs::canonical(fs::path(interpreter).parent_path(), error);
  const fs::path program = fs::canonical(interpreter, error);
  return m_directory /
         fmt::format("{}-{:.12}.json", backend, digest(folder.string() + "\n" + program.string()));
}

LoadedRecord RecordStore::load(const std::string& backend, const std::string& interpreter) const {
  const fs::path path = record_path(backend, interpreter);
  std::error_code error;
  if (m_directory.empty() || !fs::exists(path, error)) {
    return {.problem = fmt::format("there is no record for the {} back end with {}", backend,
                                   interpreter.empty() ? "no Python" : interpreter)};
  }
  try {
    return {read_checked<Record>(path)};
  } catch (const UsageError& problem) {
    return {.problem = problem.what()};
  }
}

void RecordStore::update(const std::string& backend, const std::string& interpreter,
                         const std::function<void(Record&)>& change) const {
  const Descriptor lock = lock_file(m_directory / ".lock");
  const fs::path path = record_path(backend, interpreter);
  std::optional<Record> saved = load(backend, interpreter).record;
  std::error_code ignored;
  if (!saved) fs::rename(path, path.string() + ".unreadable", ignored);
  Record record = std::move(saved).value_or(Record{});
  change(record);
  write_checked(path, record);
}

fs::path RecordStore::code_directory(const std::string& backend, const std::string& interpreter) const {
  return record_path(backend, interpreter).replace_extension(".code");
}

std::optional<LastRun> RecordStore::last_run() const {
  try {
    if (!m_directory.empty()) return read_checked<LastRun>(m_directory / kLastRun);
  } catch (const UsageError&) {
    // The defaults apply.
  }
  return std::nullopt;
}

void RecordStore::save_last_run(const LastRun& run) const {
  std::error_code ignored;
  if (!fs::is_regular_file(m_directory / kLastRun, ignored)) fs::remove(m_directory / kLastRun, ignored);
  write_checked(m_directory / kLastRun, run);
}

}  // namespace fmoe
