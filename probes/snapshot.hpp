#pragma once

#include "probes/host/tree.hpp"
#include "probes/redact.hpp"

namespace fmoe {

// Writes what some trees were asked into one folder, which then answers the same as a Tree of its own.
class Snapshot {
 public:
  // `redactor` may be null.
  Snapshot(fs::path folder, Redactor* redactor) : m_folder(std::move(folder)), m_redactor(redactor) {}

  // Throws fs::filesystem_error or UsageError.
  void add(const Tree& tree);
  void finish() const;

 private:
  std::string clean(const std::string& text) const {
    return m_redactor != nullptr ? (*m_redactor)(text) : text;
  }

  fs::path m_folder;
  Redactor* m_redactor;
  Json m_remembered = Json::object();
  Json m_unknown = Json::object();
};

}  // namespace fmoe
