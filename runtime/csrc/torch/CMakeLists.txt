target_sources(_core PRIVATE backend.cpp module.cpp)
