#pragma once

// Many reports as one compatibility table.

#include "reports/document.hpp"
#include "reports/stack.hpp"

namespace fmoe {

struct MatrixResult {
  std::string subject;  // An operation, or the verdict, gate or findings.
  std::string text;
  Verdict verdict = Verdict::unverified;
};

// All that the matrix keeps of a report: a few kilobytes, and no case.
struct HostSummary {
  std::string name;
  std::string source;  // The report's file, if it has one.
  Verdict verdict = Verdict::unverified;
  std::string reason;
  bool gate_failed = false;
  bool answered = false;  // It sent a report, with facts.
  Stack stack;
  std::vector<MatrixResult> results;
  std::vector<NotChecked> not_checked;
  std::vector<Served> served;
};

HostSummary summarise_host(const Report& report, const std::string& source);

class HostMatrix {
 public:
  explicit HostMatrix(std::vector<HostSummary> hosts);

  Verdict verdict() const;  // The worst.
  bool gate_failed() const;
  Document document() const;
  Json json() const;

 private:
  // Hosts with an equal stack and equal results.
  struct HostGroup {
    std::vector<size_t> members;
    std::optional<size_t> odd_beside;  // The much larger group that it would be expected in.
  };

  const HostSummary& sample(size_t group) const { return m_hosts[m_groups[group].members.front()]; }
  void find_odd_groups();
  std::vector<StackChange> oddities(size_t group) const;
  std::string names(size_t group) const;
  Table compatibility(size_t first, size_t end) const;
  Table omissions() const;

  std::vector<HostSummary> m_hosts;
  std::vector<HostGroup> m_groups;  // The largest first.
};

}  // namespace fmoe
