fmoe_layer(selection USES core SOURCES outcomes.cpp overrides.cpp record.cpp record_store.cpp select.cpp)
