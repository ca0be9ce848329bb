#include <gtest/gtest.h>

#include "cli/slurm.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/random.hpp"
#include "reports/gate.hpp"
#include "reports/junit.hpp"
#include "reports/matrix.hpp"
#include "reports/monitoring.hpp"
#include "reports/pages.hpp"
#include "reports/probe_screen.hpp"
#include "reports/saved_report.hpp"
#include "reports/terminal.hpp"
#include "selection/record.hpp"
#include "selection/select.hpp"

namespace fmoe {
namespace {

Json read_fixture(const char* name) { return read_json(fs::path(STAND_INS) / "../fixtures" / name); }

TEST(SavedRecord, OneOfSchema1StillDecides) {
  const auto record = read_fixture("record-schema-1.json").at("content").get<Record>();
  ASSERT_EQ(record.devices.size(), 1U);
  const DeviceRecord& known = record.devices.begin()->second;
  EXPECT_TRUE(known.complete);
  const Decision decision = decide(known.device, known.outcomes, {});
  EXPECT_EQ(decision.judgement.verdict, Verdict::degraded);
  ASSERT_EQ(decision.choices.size(), 1U);
  EXPECT_EQ(decision.choices[0].impl, "portable");
}

TEST(SavedReport, AnyValueOfAnotherTypeIsRefusedOrRendered) {
  Json whole = read_fixture("report-schema-1.json");
  whole["cases"].erase(whole["cases"].begin() + 2, whole["cases"].end());
  const Json leaves = whole.flatten();
  const Json others = Json::array({nullptr, -1, 1e300, "", "{}", true, Json::array({1}), Json::object()});
  const GateRules rules{.baseline = parse_report(dump_json(whole), "whole")};
  Random random(7);
  int refused = 0;
  constexpr int kTrials = 150;
  for (int trial = 0; trial < kTrials; ++trial) {
    Json::json_pointer place(std::next(leaves.begin(), random.below(static_cast<int>(leaves.size()))).key());
    while (random.below(2) == 0 && !place.parent_pointer().empty()) place = place.parent_pointer();
    Json damaged = whole;
    damaged[place] = others[random.below(static_cast<int>(others.size()))];
    try {
      Report report = parse_report(dump_json(damaged), "damaged");
      report.gate = apply_gate(rules, report);
      for (const std::string& text : {render_terminal(report, false), render_probe(report, false),
                                      render_junit(report), render_html(report), render_markdown(report),
                                      render_prometheus(report), render_labels(report, report.created),
                                      to_markdown(HostMatrix({summarise_host(report, "")}).document())})
        EXPECT_TRUE(text.ends_with('\n')) << place.to_string();
    } catch (const UsageError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, kTrials / 10);
  EXPECT_LT(refused, kTrials * 9 / 10);
}

TEST(Slurm, CountsTheGpusOfANode) {
  EXPECT_EQ(gpus_in_gres("(null)"), 0);
  EXPECT_EQ(gpus_in_gres("gpu"), 1);
  EXPECT_EQ(gpus_in_gres("gpu:8(S:0-1)"), 8);
  EXPECT_EQ(gpus_in_gres("gpu:a100:2(S:0,1),gpu:1g.10gb:7,shard:16,gpumem:80"), 9);
}

}  // namespace
}  // namespace fmoe
