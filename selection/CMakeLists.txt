fmoe_layer(selection USES core probes SOURCES
  advice.cpp outcomes.cpp overrides.cpp record.cpp record_store.cpp saved.cpp select.cpp)
