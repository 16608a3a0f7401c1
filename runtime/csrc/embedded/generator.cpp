// Random numbers. As on a card, the state is a seed and an offset: DTensor relies on that to give
// each shard numbers of its own. Each op then draws from a CPU generator made from the two.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <vector>

#include "embedded/device.h"

namespace npu_ops::embedded {
namespace {

// torch expects an accelerator's offset to be a multiple of 4. The step is far larger than that,
// because DTensor adds a shard's position to the offset, which must not land on a later op's.
constexpr uint64_t kOffsetStep = uint64_t{1} << 32;

struct State {
  uint64_t seed;
  uint64_t offset;
};

struct NpuGenerator final : c10::GeneratorImpl {
  NpuGenerator(State initial, c10::Device device)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), state(initial) {}

  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state.seed;
  }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(State), "The state of an npu generator has ", sizeof(State),
                " bytes, but got ", bytes.numel(), ". Use one from torch.npu.get_rng_state().");
    std::memcpy(&state, bytes.data(), sizeof(State));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof(State));
    return bytes.getIntrusivePtr();
  }
  NpuGenerator* clone_impl() const override { return new NpuGenerator(state, device()); }

  State state;
};

// The output function of SplitMix64.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

at::Generator NewGenerator(uint64_t seed, c10::DeviceIndex index) {
  return at::make_generator<NpuGenerator>(State{seed, 0}, Npu(index));
}

const at::Generator& DefaultGenerator(c10::DeviceIndex index) {
  static const auto* const generators = [] {
    // From the CPU's seed, so that a torch.manual_seed before our import holds for the device too.
    const uint64_t seed = at::detail::getDefaultCPUGenerator().current_seed();
    auto* each = new std::vector<at::Generator>;
    for (int i = 0; i < device_count; ++i) each->push_back(NewGenerator(seed, i));
    return each;
  }();
  return (*generators)[Resolve(index)];
}

at::Generator NextHostGenerator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().is_privateuseone(),
              "Expected a 'npu' device type for generator but found '", generator.device().type(),
              "'. Use torch.Generator(\"npu\").");
  State& state = generator.get<NpuGenerator>()->state;
  // No lock, which a fork could leave held.
  const uint64_t offset = __atomic_fetch_add(&state.offset, kOffsetStep, __ATOMIC_RELAXED);
  const uint64_t key = Mix(Mix(state.seed + 1) + offset);

  // The Mersenne Twister's own seeding keeps 32 bits, so ops would soon repeat each other.
  at::Generator host = at::detail::createCPUGenerator(key);
  auto* const impl = host.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = impl->engine();
  at::mt19937_data_pod data = engine.data();
  uint64_t counter = key;
  for (uint32_t& word : data.state_) word = Mix(counter += 0x9e3779b97f4a7c15);
  engine.set_data(data);
  impl->set_engine(engine);
  return host;
}

}  // namespace npu_ops::embedded
