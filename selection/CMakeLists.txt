fmoe_layer(selection USES core probes SOURCES
  outcomes.cpp overrides.cpp record.cpp record_store.cpp saved.cpp select.cpp)
