#pragma once

// What a footprint's files, folders and variables were like, in a form that is quick to load and compare.

#include <chrono>

#include "core/environment.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

struct Stamps {
  // By folder, as "name/stamp/name/stamp". An engine loads thousands of files, and a JSON value for each
  // would take longer to parse than the files take to look at.
  std::map<std::string, std::string> files;
  // Under "$NAME", "folder PATH" and "LD_LIBRARY_PATH's libNAME". No variable's value can be read back.
  std::map<std::string, std::string> others;
};

FMOE_DECLARE_JSON(Stamps);

// An installed file that was written after `time` may not be the one that a worker loaded.
struct Settled {
  std::chrono::system_clock::time_point time = std::chrono::system_clock::time_point::max();
  std::vector<std::string> folders;  // Those that hold installed files.
};

Stamps take_stamps(const Footprint& footprint, const Variables& variables, const Settled& settled = {});

// What `stamps` says of a thing stays, so a change can never be stamped over.
void add_stamps(Stamps& stamps, const Stamps& more);

struct StampChanges {
  std::vector<std::string> descriptions;  // Each names its file or variable.
  Stamps first;                           // The first of them, as it is now.
};

StampChanges changes_since(const Stamps& stamps, const Variables& variables);

// Of what was there. Empty when nothing was.
std::string digest_of(const Stamps& stamps);

}  // namespace fmoe
