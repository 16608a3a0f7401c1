#pragma once

// Marks what libnpu_ops shares with the runtime's other libraries. None of it is public.
#define NPU_OPS_API __attribute__((visibility("default")))
