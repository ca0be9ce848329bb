#pragma once

#include "doctor/conclude.hpp"

namespace fmoe {

// Joins a layer's new results to what `earlier` knows of the same layout and stack, and fills in the report's
// verdict, selection and omissions.
Conclusion conclude_served(Report& report, const ServeCommand& command, const std::vector<Served>& results,
                           const Record& earlier, const std::vector<NotChecked>& of_model = {});

}  // namespace fmoe
