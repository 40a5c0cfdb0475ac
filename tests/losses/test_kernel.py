import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import lamina.losses
from lamina import LaminaWarning, MutationLoss
from lamina.losses import fused
from tests.losses.literal import IGNORE, assert_same, case, literal

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")


def in_new_process(function, **environment):
    """Triton chooses between its interpreter and its compiler once, when it is imported."""
    code = f"from tests.losses.test_kernel import {function.__name__} as run; run()"
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, cwd=root, check=True)


def interpret():
    from lamina.losses import kernel, mutation

    kernel._BLOCKS = 2
    mutation.fused_sums = partial(fused.fused_sums, engine=kernel)
    for count, classes, spread in (4, 9, 2), (3, 4, 100), (1, 2, 2):
        maps, target = case(count, classes, spread)
        assert_same(MutationLoss(ignore=IGNORE)(maps, target), literal(maps, target), maps)


def compile_for_hopper():
    import triton
    from triton.backends.compiler import GPUTarget

    from lamina.losses import kernel

    for function in kernel.forward, kernel.backward:
        sizes = kernel.block_sizes(4, 9, 15) | {"BLOCKS": 16}
        constants = {name: sizes[name] for name in function.arg_names if name in sizes}
        types = {"target": "*i64", "pixels": "i32"} | dict.fromkeys(constants, "constexpr")
        signature = {name: types.get(name, "*fp32") for name in function.arg_names}
        source = triton.compiler.ASTSource(function, signature, constants)
        assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"][:4] == b"\x7fELF"


@pytest.mark.slow
@needs_triton
def test_the_kernel_matches_the_literal_loss_in_the_interpreter():
    in_new_process(interpret, TRITON_INTERPRET="1")


@pytest.mark.slow
@needs_triton
def test_the_kernel_compiles_for_sm_90(tmp_path):
    in_new_process(compile_for_hopper, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


def test_without_triton_the_portable_engine_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "lamina.losses.kernel", None)
    monkeypatch.delattr(lamina.losses, "kernel", raising=False)
    with pytest.warns(LaminaWarning, match="Triton cannot run here .ModuleNotFoundError"):
        assert fused._cuda_engine.__wrapped__(torch.device("cuda")) is fused.chunked


@pytest.mark.gpu
def test_on_a_gpu_inside_a_cuda_graph():
    maps, target = case(device="cuda")
    loss = MutationLoss(ignore=IGNORE)
    assert_same(loss(maps, target), literal(maps, target), maps)
    graphed = torch.cuda.make_graphed_callables(lambda *each: loss(each, target), tuple(maps))
    assert_same(graphed(*maps), literal(maps, target), maps)
