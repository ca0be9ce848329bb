#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/plan.hpp"
#include "suites/catalog.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

TEST(CaseIds, EveryListedOneParsesInAnyOrderToTheSameShape) {
  for (const Case& listed : all_cases()) {
    std::vector<std::string> parameters = split(listed.parameters, ',');
    std::ranges::reverse(parameters);
    const Case parsed = suite_of(listed.op).parse(join(parameters, ","));
    EXPECT_EQ(parsed.parameters, listed.parameters);
    EXPECT_EQ(parsed.shape, listed.shape) << listed.op << "/" << listed.parameters;
    EXPECT_EQ(parsed.calls, listed.calls);
    EXPECT_EQ(parsed.signature.bytes(), listed.signature.bytes());
    EXPECT_EQ(&case_named({.op = listed.op, .parameters = listed.parameters}), &listed);
  }
}

TEST(CaseIds, ABadOneIsRefusedByName) {
  const std::string align = "moe_align/tuned/eager/";
  const std::string router = "router/tuned/eager/kind=";
  const std::string layer = "/tuned/eager/E=4,T=2,ids=uniform,";
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {"moe_align/tuned/E=8", "four parts"},
      {"align/tuned/eager/E=8", "unknown operation 'align'"},
      {"moe_align/tuned/graph/E=8", "not 'graph'"},
      {align + "e=8,T=1,k=1,B=16,ids=one", "unknown parameter 'e'"},
      {align + "E=8,T=1,k=1,ids=one", "B is missing"},
      {align + "E=8,T=1,k=1,B=16,ids=one,T=2", "T is repeated"},
      {align + "E=8,T,k=1,B=16,ids=one", "T has no value"},
      {align + "E=0,T=1,k=1,B=16,ids=one", "parameter E=0 must be"},
      {align + "E=8,T=-1,k=1,B=16,ids=one", "parameter T=-1 must be"},
      {align + "E=8,T=1.5,k=1,B=16,ids=one", "parameter T=1.5 must be"},
      {align + "E=8,T=4294967297,k=1,B=16,ids=one", "parameter T=4294967297 must be"},
      {align + "E=8,T=1,k=1,B=16,ids=some", "parameter ids=some is not valid"},
      {align + "E=8,T=16000000,k=1000,B=16,ids=one", "too large: T*k"},
      {router + "softmax,E=4,T=1,k=5", "parameter k=5"},
      {router + "softmax,E=4,T=1,k=2,groups=1of2", "groups=1of2 is not for kind=softmax"},
      {router + "grouped_max,E=10,T=1,k=2,groups=1of4", "groups=1of4 must divide E"},
      {router + "grouped_max,E=8,T=1,k=3,groups=1of4", "groups=1of4 must keep"},
      {router + "grouped_max,E=8,T=1,k=1,groups=0of0", "parameter groups=0of0"},
      {router + "grouped_max,E=8,T=1,k=1,scale=nan", "parameter scale=nan"},
      {"experts_bf16" + layer + "k=5,H=8,I=8,act=silu", "parameter k=5"},
      {"experts_bf16" + layer + "k=2,H=8,I=8,act=silu,limit=7", "parameter limit=7"},
      {"experts_bf16" + layer + "k=2,H=8,I=8,act=silu,fp8=fnuz", "parameter fp8=fnuz"},
      {"experts_bf16" + layer + "k=2,H=1000000,I=1000000,act=silu", "too large: H*I"},
      {"experts_nvfp4" + layer + "k=2,H=32,I=24,act=silu", "I=24 must be a multiple of 16"},
      {"experts_mxfp4" + layer + "k=2,H=32,I=32,act=silu", "parameter act=silu"},
      {"hybrid" + layer + "k=2,H=8,I=8,act=silu,format=bf16", "split is missing"},
      {"handshake/eager/eager/sizes=3,largest=4,layers=1,executors=1,stress=none", "parameter largest=4"},
      {"grouped_lora/tuned/eager/E=1,T=1,r=4,K=8,N=8,scale=1,rows=gaps,splits=host", "parameter rows=gaps"},
  };
  for (const auto& [id, says] : refusals) {
    try {
      ADD_FAILURE() << "accepted " << canonical_case_id(id);
    } catch (const UsageError& error) {
      EXPECT_NE(std::string(error.what()).find(says), std::string::npos) << error.what();
    }
  }
}

TEST(CaseIds, NamedOnesArePlannedWhateverTheirLevelAndReach) {
  const std::vector<std::string> ids = {"moe_align/tuned/replay/E=256,T=262144,k=8,B=128,ids=uniform",
                                        "moe_align/portable/eager/E=77,T=5,k=3,B=7,ids=one"};
  std::vector<std::string> planned;
  for (const Job& job : plan_jobs(own_implementations(), {.level = Level::quick, .cases = ids}, true))
    planned.push_back(job.test->id(job.implementation.name, job.mode));
  EXPECT_EQ(planned, ids);
}

}  // namespace
}  // namespace fmoe
