#pragma once

// What the results of a layer's back ends mean for one command.

#include "selection/record.hpp"
#include "selection/select.hpp"

namespace fmoe {

// Each layout has a record of its own, under this name in place of the back end's.
std::string served_record_name(const std::string& backend, const ServeCommand& command);

// The result for what the command would run, if there is one.
const Served* result_for(const ServeCommand& command, const std::vector<Served>& results);

// Adds the devices to the report, with their results and one choice that suits them all.
Judgement judge_served(const ServeCommand& command, const std::vector<DeviceRecord>& devices, Report& report);

}  // namespace fmoe
