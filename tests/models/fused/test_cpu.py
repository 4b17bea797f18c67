import pytest
import torch
from torch.nn import Linear

from ablate.models.fused import cpu
from ablate.models.fused.cpu import NARROW, by_onednn, fastest_matmul, keeps_every_bit, prefers_onednn
from ablate.models.fused.projection import adapted


@pytest.fixture
def cpu_info(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "_CPU_INFO", tmp_path / "cpuinfo")
    prefers_onednn.cache_clear()
    yield tmp_path / "cpuinfo"
    prefers_onednn.cache_clear()


@pytest.mark.parametrize("rows", [1, 7, 48, 255, 1100])
@pytest.mark.parametrize(("width", "outputs"), [(576, 1536), (896, 128), (NARROW, 2048)])
def test_a_wide_layer_multiplies_in_full_precision_on_this_cpu(rows, width, outputs):
    torch.manual_seed(0)
    layer = Linear(width, outputs).requires_grad_(False)
    x, grad_y = torch.randn(rows, width, requires_grad=True), torch.randn(rows, outputs)
    (y := adapted(layer)(x)).backward(grad_y)
    with torch.inference_mode():
        generated = adapted(layer)(x.detach())
    exact = x.detach().double() @ layer.weight.double().T + layer.bias
    for ours, expected in [(y, exact), (generated, exact), (x.grad, grad_y.double() @ layer.weight.double())]:
        assert (ours - expected).norm() < 2e-6 * expected.norm()  # bf16 factors would give 2e-3


def test_the_check_notices_factors_that_are_rounded():
    assert keeps_every_bit()
    with torch.autocast("cpu", torch.bfloat16):
        assert not keeps_every_bit()


@pytest.mark.parametrize("words", [None, "GenuineIntel avx512f", "AuthenticAMD avx2", "AuthenticAMD avx512f amx_bf16"])
def test_other_cpus_keep_torchs_own_choice(cpu_info, words):
    if words:
        cpu_info.write_text(words)
    assert not prefers_onednn()


def test_onednn_is_refused_if_it_rounds(cpu_info):
    cpu_info.write_text("AuthenticAMD avx512f")
    with torch.autocast("cpu", torch.bfloat16):
        assert not prefers_onednn()


def test_the_permission_to_round_ends_with_the_layer(monkeypatch):
    monkeypatch.setattr(cpu, "prefers_onednn", lambda: True)
    setting, seen = torch.backends.mkldnn.matmul, []
    before = setting.fp32_precision
    for width in (NARROW - 1, NARROW):
        with pytest.raises(ZeroDivisionError), fastest_matmul(torch.zeros(1, width)):
            seen.append(setting.fp32_precision) or 1 / 0
    assert (*seen, setting.fp32_precision) == (before, "bf16", before)


def test_a_precision_that_was_inherited_is_still_inherited():
    with torch.backends.flags(fp32_precision="tf32"), by_onednn():
        pass
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
