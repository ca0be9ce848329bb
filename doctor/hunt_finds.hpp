#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// How --case would run the cases of a hunt. In each, `ids` ends with the failure's own.
struct Repeater {
  std::function<std::string(const CaseResult& failure, const std::vector<std::string>& ids)> command;
  // Null when a worker has survived SIGKILL, and so nothing more may be started.
  std::function<std::vector<CaseResult>(const CaseResult& failure, const std::vector<std::string>& ids)> run;
};

// Groups the failures by cause, and gives each its command. The smallest case of each group is run again in a
// new worker, alone and then after the cases that came before it, so that its command is known to work.
std::vector<Find> gather_finds(std::vector<CaseResult>& cases, const Repeater& repeater,
                               const Request& request);

}  // namespace fmoe
