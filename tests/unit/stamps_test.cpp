#include "doctor/watched.hpp"
#include "staged_check.hpp"

namespace fmoe {
namespace {

class Staleness : public WithRecords {
 protected:
  void take(const Footprint& footprint) {
    m_stamps = Json(take_stamps(footprint, process_variables())).get<Stamps>();
  }
  std::string changes() const {
    return join(changes_since(m_stamps, process_variables()).descriptions, "; ");
  }

  Scratch m_site;
  Stamps m_stamps;
};

TEST_F(Staleness, FollowsContentAndNotSizeOrTime) {
  const fs::path file = m_site.add("triton/compiler.py", "old");
  const auto written = fs::last_write_time(file);
  take({.files = {file}});
  m_site.add("triton/compiler.py", "new");
  fs::last_write_time(file, written);
  EXPECT_EQ(changes(), file.string() + " changed");
  fs::remove(file);
  EXPECT_EQ(changes(), file.string() + " is gone");
  m_site.add("triton/compiler.py", "old");
  EXPECT_EQ(changes(), "");
}

TEST_F(Staleness, APackageCountsOnlyIfItWasLookedFor) {
  take({.files = {m_site.root / "flashinfer"}, .folders = {m_site.add("vllm/configs/a.json").parent_path()}});
  m_site.add("requests/__init__.py");
  m_site.add("vllm/configs/__pycache__/a.pyc");
  EXPECT_EQ(changes(), "");
  m_site.add("vllm/configs/b.json");
  m_site.add("flashinfer/__init__.py");
  EXPECT_TRUE(glob_match("folder */vllm/configs changed; */flashinfer is new", changes())) << changes();
}

TEST_F(Staleness, NamesAVariableAndKeepsNoValue) {
  setenv("VLLM_API_KEY", "first", 1);
  setenv("VLLM_HOST_IP", "private-address", 1);
  take({.variables = {"VLLM_BATCH_INVARIANT", "VLLM_API_KEY", "VLLM_HOST_IP", "QUANT_PER_TOKEN_GROUP"}});
  EXPECT_EQ(dump_json(m_stamps).find("private-address"), std::string::npos);
  setenv("VLLM_API_KEY", "second", 1);
  EXPECT_EQ(changes(), "");
  setenv("VLLM_BATCH_INVARIANT", "1", 1);
  setenv("QUANT_PER_TOKEN_GROUP", "1", 1);
  EXPECT_EQ(changes(), "$QUANT_PER_TOKEN_GROUP is new; $VLLM_BATCH_INVARIANT is new");
}

TEST_F(Staleness, SeesALibraryThatWouldNowBeLoadedInstead) {
  setenv("LD_LIBRARY_PATH", (m_site.root / "first").c_str(), 1);
  take({.files = {m_site.add("wheel/libcublas.so.12.8")}});
  m_site.add("first/libother.so");
  EXPECT_EQ(changes(), "");
  m_site.add("first/libcublas.so.12");
  EXPECT_EQ(changes(), "LD_LIBRARY_PATH's libcublas is new");
}

TEST_F(Staleness, AFileInstalledDuringTheCheckIsNotVouchedFor) {
  const Settled settled{std::chrono::system_clock::now() - std::chrono::minutes(1), {m_site.root}};
  m_stamps = take_stamps({.files = {m_site.add("vllm/ops.py")}}, {}, settled);
  EXPECT_TRUE(changes().ends_with("ops.py changed while the check ran"));
}

TEST_F(Staleness, WatchesPreloadsAndEnginesThatNoWorkerLoaded) {
  const fs::path preload = m_site.add("libshim.so");
  const fs::path unloaded = m_site.add("freetoken/moe/fused.py");
  const fs::path loaded = m_site.add("vllm/__init__.py");
  const fs::path unused = m_site.add("vllm/unused.py");
  setenv("LD_PRELOAD", preload.c_str(), 1);
  const Host host{
      .python = {.path = {m_site.root},
                 .engines = {{"freetoken", m_site.root / "freetoken"}, {"vllm", m_site.root / "vllm"}}}};
  const std::set<std::string> files = watched_for(host, {.files = {loaded}}).files;
  for (const fs::path& path : {preload, unloaded, loaded, m_site.root / "sglang"})
    EXPECT_TRUE(files.contains(path)) << path;
  EXPECT_FALSE(files.contains(unused));
}

}  // namespace
}  // namespace fmoe
