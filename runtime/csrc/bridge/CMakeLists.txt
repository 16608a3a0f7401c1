target_sources(_core PRIVATE autograd.cpp device.cpp elementwise.cpp fill.cpp operands.cpp
                             override.cpp)
