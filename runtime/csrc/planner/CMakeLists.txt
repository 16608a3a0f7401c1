target_sources(npu_ops PRIVATE buffers.cpp chip.cpp cost.cpp estimate.cpp layout.cpp plan.cpp
               profile.cpp records.cpp search.cpp source.cpp staging.cpp steps.cpp wrappers.cpp
               rows/estimate.cpp rows/form.cpp rows/layout.cpp rows/lifetimes.cpp rows/schedule.cpp
               rows/search.cpp)

# The planner shares the pipeline's headers, which build against the checked backend's Ascend C.
target_include_directories(npu_ops PRIVATE ${PROJECT_SOURCE_DIR}/include/npu_ops/checked)
