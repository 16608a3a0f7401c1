# A library of its own, because a process has one PrivateUse1 device and it may be torch_npu's.
npu_ops_add_extension(
  _device allocator.cpp autocast.cpp block_cache.cpp borrowed_aliases.cpp collectives.cpp fallback.cpp generator.cpp
  hooks.cpp host_aliases.cpp module.cpp process.cpp shortcuts.cpp tensors.cpp watch.cpp work.cpp)
