"""torch.npu and torch.accelerator."""

import io
import sys

import pytest
import torch


def test_there_is_one_device():
    assert torch.npu.is_available()
    assert torch.accelerator.current_accelerator(check_available=True).type == "npu"
    assert torch.npu.device_count() == torch.accelerator.device_count() == 1
    assert torch.npu.current_device() == torch.accelerator.current_device_index() == 0
    with torch.npu.device("npu:0"):
        assert torch.ones(1).npu().device == torch.device("npu:0")
    free, total = torch.npu.mem_get_info()
    assert 0 < free <= total == torch.npu.get_device_properties(0).total_memory
    assert "embedded" in torch.npu.get_device_name()


@pytest.mark.parametrize(
    "use",
    [
        lambda: torch.empty(1, device="npu:7"),
        lambda: torch.ones(1).npu(7),
        lambda: torch.ones(1).npu().to("npu:7"),
        lambda: torch.tril_indices(2, 2, device="npu:7"),
        lambda: torch.nn.Linear(1, 1).npu(7),
        lambda: torch.UntypedStorage(1, device="npu:7"),
        lambda: torch.Generator("npu:7"),
        lambda: torch.npu.set_device(7),
        lambda: torch.npu.device("npu:7"),
        lambda: torch.npu.Stream(7),
        lambda: torch.npu.synchronize(7),
        lambda: torch.npu.memory_allocated(7),
        lambda: torch.npu.get_rng_state(7),
        lambda: torch.accelerator.set_device_index(7),
        lambda: torch.accelerator.current_stream(7),
    ],
)
def test_a_missing_device_is_named(use):
    with pytest.raises(RuntimeError, match="npu:7 does not exist"):
        use()


def test_loading_onto_a_missing_device_is_refused():
    saved = io.BytesIO()
    torch.save(torch.ones(1), saved)
    with pytest.raises(RuntimeError, match="NPU device 7"):
        torch.load(io.BytesIO(saved.getvalue()), map_location="npu:7")


def test_another_kind_of_device_is_refused():
    with pytest.raises(ValueError, match="Expected an npu device, but got cpu"):
        torch.npu.set_device("cpu")


def test_a_stream_is_current_within_its_block():
    side, default = torch.npu.Stream(), torch.npu.default_stream()
    side.wait_stream(default)
    with torch.npu.stream(side):
        assert torch.npu.current_stream() == torch.accelerator.current_stream() == side != default
        x = torch.ones(2, device="npu", requires_grad=True)
        loss = (x * 3).sum()
    assert torch.npu.current_stream() == default
    loss.backward()
    x.grad.record_stream(side)
    side.synchronize()
    torch.npu.synchronize()
    assert side.query()
    assert isinstance(torch.npu.current_stream(), torch.npu.Stream)
    assert x.grad.tolist() == [3, 3]


def test_events_keep_the_order_of_their_recording():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    torch.ones(1000, device="npu").sum()
    torch.npu.current_stream().record_event(end)
    torch.npu.Stream().wait_event(end)
    end.synchronize()
    assert isinstance(end, torch.npu.Event)
    assert end.query()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0


def test_submodules_import_by_name():
    from torch.npu.amp import GradScaler

    assert GradScaler is torch.npu.amp.GradScaler is sys.modules["torch.npu.amp"].GradScaler


def test_importing_is_light_and_quiet(run_python):
    program = """
        import sys, warnings, torch
        warnings.simplefilter("error")
        import npu_ops
        print(sorted({"torch._dynamo", "torch._inductor", "sympy"} & set(sys.modules)))
    """
    assert run_python(program) == "[]"


def test_a_taken_device_slot_is_an_import_error(run_python):
    program = """
        import torch
        torch.utils.rename_privateuse1_backend("other")
        try:
            import npu_ops
        except ImportError as error:
            print(error)
    """
    assert "'other' has taken it" in run_python(program)


@pytest.mark.parametrize("name", ["Float", "Half", "BFloat16", "Double", "Long", "Byte", "Bool"])
def test_typed_tensors_make_convert_and_recognise(name):
    typed, on_cpu = getattr(torch.npu, f"{name}Tensor"), getattr(torch, f"{name}Tensor")
    for made in (typed([[1, 0, 1]]), typed(1, 3), torch.ones(1, 3).type(typed)):
        assert (made.device.type, made.dtype, made.shape) == ("npu", on_cpu.dtype, (1, 3))
        assert isinstance(made, typed)
        assert not isinstance(made.cpu(), typed)
        assert not isinstance(made.short(), typed)
    assert typed([1, 0]).tolist() == [1, 0]


def test_a_cards_settings_have_its_defaults(monkeypatch):
    assert (torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32) == (False, True)
    assert torch.distributed.is_hccl_available()
    monkeypatch.delenv("TORCH_NPU_DEVICE_CAPABILITY", raising=False)
    assert torch.npu.get_device_capability() is None
    monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", "8.0")
    assert torch.npu.get_device_capability(0) == (8, 0)


def test_a_stream_has_a_handle():
    side = torch.npu.Stream()
    with torch.npu.StreamContext(side), torch.npu.StreamContext(None):
        assert torch.npu.current_stream().npu_stream == side.npu_stream
    assert torch.npu.current_stream().npu_stream != side.npu_stream


def test_markers_show_in_the_profiler():
    mstx = torch.npu.mstx
    with torch.profiler.profile() as profile:
        mstx().mark("point")
        mstx.range_end(mstx.range_start("span"))
        assert [mstx.range_push("pushed"), mstx.range_pop(), mstx.range_pop()] == [0, 0, -1]
        assert mstx.mstx_range("call")(abs)(-1) == 1
    assert {"point", "span", "pushed", "call"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("grow", [lambda x: x.repeat(2), lambda x: x.nonzero()])
def test_a_memory_fraction_is_a_limit(grow):
    x = torch.ones(2**20, device="npu")
    room = torch.npu.memory_allocated() + x.nbytes
    torch.npu.set_per_process_memory_fraction(room / torch.npu.mem_get_info()[1])
    try:
        x[:100].sin()
        with pytest.raises(torch.OutOfMemoryError, match="allowed"):
            grow(x)
        with pytest.raises(ValueError, match="from 0 to 1"):
            torch.npu.set_per_process_memory_fraction(1.5)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)
    assert grow(x).is_npu


def test_a_storage_stays_on_the_device_at_any_size():
    x = torch.arange(4.0, device="npu")
    storage = x.untyped_storage()
    storage.resize_(32)
    assert x.tolist() == [0, 1, 2, 3]
    for size in (0, 16):
        storage.resize_(size)
        assert (storage.device, storage.nbytes()) == (x.device, size)
    assert x.fill_(1).tolist() == [1] * 4


@pytest.mark.skipif(not hasattr(torch.accelerator, "memory_stats"), reason="an older torch")
def test_the_statistics_are_those_of_torch_accelerator():
    assert torch.npu.memory_stats() == dict(torch.accelerator.memory_stats())
