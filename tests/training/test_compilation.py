"""How often a network is compiled, counted by a backend that runs each graph as it is."""

import json
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter

from pretrain.models.fp32 import promote
from pretrain.models.sizes import take_any_size
from pretrain.optim.recomputation import recompute_activations
from pretrain.training.device.compilation import compile_parts, repeated_blocks
from pretrain.training.device.compile_cache import CompileCache
from tests.commands import fit, own_kernels, pretrain, result, weight_gap
from tests.extensions import callback
from tests.released.record import RECIPES
from tests.released.test_promises import _stored  # noqa: F401
from tests.training.probes import probe


@pytest.fixture
def counter(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=(counter := CompileCounter())))
    names = ("suppress_errors", "recompile_limit", "accumulated_recompile_limit", "optimize_ddp")
    names += ("skip_nnmodule_hook_guards",)
    with (
        torch._dynamo.config.patch({name: getattr(torch._dynamo.config, name) for name in names}),
        torch._functorch.config.patch(backward_pass_autocast="off"),
    ):
        yield counter
    torch.compiler.reset()


def vit(**options):
    return timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=2, embed_dim=24, depth=4, **options)


def compiled(network, mode=True):
    compile_parts(network, nn.Module(), mode, is_optional=False)
    return network


def test_a_vit_compiles_one_block_for_each_size_and_one_more_for_a_block_in_fp32(counter):
    network = vit(drop_path_rate=0.3, num_classes=2)
    names = list(network.state_dict())
    take_any_size(network)
    recompute_activations(network)
    promote(network, ["blocks.2"])
    compiled(network)
    for count, side in enumerate((8, 12, 16, 24, 32), 1):  # past dynamo's own limit of eight
        for _ in range(2):
            network(torch.randn(2, 3, side, side)).sum().backward()
        assert counter.frame_count == 2 * count
    assert list(network.state_dict()) == names


def test_a_swin_compiles_a_plain_and_a_shifted_block_for_each_stage(counter):
    options = {"embed_dim": 8, "depths": (2, 6), "num_heads": (1, 2), "window_size": 2, "num_classes": 2}
    network = timm.create_model("swin_tiny_patch4_window7_224", img_size=32, drop_path_rate=1e-9, **options)
    plain = network(images := torch.randn(2, 3, 32, 32))
    torch.testing.assert_close(compiled(network)(images), plain)
    assert counter.frame_count == 4


def test_each_compiled_block_drops_paths_at_its_own_rate_which_may_change(counter):
    blocks, tokens = compiled(vit(drop_path_rate=0.6, num_classes=2)).blocks, torch.randn(1, 1, 24).expand(4000, 1, 24)
    blocks[1].drop_path1.drop_prob = blocks[1].drop_path2.drop_prob = 0.9
    for block, rate in zip(blocks, (0, 0.9, 0.4, 0.6), strict=True):
        nn.init.zeros_(block.mlp.fc2.weight)
        branch = block.attn(block.norm1(tokens[:1]))
        added = block(tokens) - tokens
        is_kept = added.flatten(1).any(1)
        assert is_kept.float().mean() == pytest.approx(1 - rate, abs=0.04)
        torch.testing.assert_close(added[is_kept][:1], branch / (1 - rate))
    assert counter.frame_count == 1


def test_a_hook_within_one_block_acts_on_that_block_alone(counter):
    network, images = vit(num_classes=2), torch.randn(2, 3, 32, 32)
    network.blocks[1].mlp.fc2.register_forward_hook(lambda module, inputs, output: output + inputs[0][..., :24])
    plain = network(images)
    torch.testing.assert_close(compiled(network)(images), plain)


def test_a_decoders_blocks_count_and_a_network_of_few_repeated_weights_has_none():
    network, decoder = vit(num_classes=2), vit().blocks
    assert repeated_blocks(network, nn.ModuleDict({"decoder": decoder})) == [*network.blocks, *decoder]
    assert repeated_blocks(vit(num_classes=5000), nn.Module()) == []


@pytest.mark.parametrize("mode", ["whole", "cuda_graphs"])
def test_these_modes_compile_no_block_by_itself(mode, counter):
    network = compiled(vit(num_classes=2), mode)
    assert [each for each in network.modules() if each._compiled_call_impl] == [network]


def test_kept_code_is_read_only_if_it_is_whole_and_nobody_else_could_write_it(monkeypatch):
    cache, loaded = CompileCache("a model"), []
    monkeypatch.setattr(torch.compiler, "load_cache_artifacts", loaded.append)
    for content in (b"sound", b"cut", b"open"):
        monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda content=content: (content, None))
        cache.save()
    files = {path.read_bytes(): path for path in cache.folder.iterdir()}
    files[b"cut"].write_bytes(b"cu")
    files[b"open"].chmod(0o660)
    CompileCache("another model").load()
    cache.load()
    assert loaded == [b"sound"]


def test_a_cache_that_cannot_be_written_costs_one_warning_with_the_fix(monkeypatch, capsys):
    Path("home").touch()
    monkeypatch.setenv("PRETRAIN_CACHE", "home/cache")
    monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda: (b"code", None))
    cache = CompileCache("a model")
    for action in (cache.load, cache.save, cache.save):
        action()
    assert capsys.readouterr().err.count("set PRETRAIN_CACHE") == 1


@pytest.mark.slow
def test_two_ranks_that_recompute_compiled_blocks_at_two_sizes_train_like_plain_ones():
    flags = ["--model.drop_path", 0, "--model.arch_kwargs.proj_drop_rate", 0, "--model.optimizer", "sgd"]
    flags += ["--model.activation_checkpointing", "--trainer.devices", 2]
    flags += ["--data.start_image_size", 7]
    fit("plain", *flags)
    fit("compiled", *flags, "--model.compile", *probe("NoKernels"))
    assert weight_gap("plain", "compiled") < 1e-5


@pytest.mark.thorough
def test_a_second_job_with_an_empty_scratch_folder_finds_the_compiled_block():
    flags = ["--model.compile", "--model.drop_path", 0.2, "--trainer.max_steps", 3, *callback("OneGraph")]
    found = []
    for job in ("first", "second"):
        scratch = {"TORCHINDUCTOR_CACHE_DIR": str(Path(f"{job}-scratch").absolute())}
        fit(job, *flags, "--model.arch_kwargs.depth", 3, env=own_kernels() | scratch)
        found.append((json.loads(Path("compiled-0").read_text())["graphs"], Path("misses-0").read_text()))
    assert found == [(1, "2"), (1, "0")]  # the forward and the backward pass
    assert weight_gap("first", "second") == 0


@pytest.mark.usefixtures("_stored")
def test_a_run_of_the_first_release_stays_compiled_whole_since_dropout_would_draw_otherwise():
    name = next(iter(RECIPES))
    flags = ["fit", *RECIPES[name], "--model.compile", *probe("SaysWhatIsCompiled"), "--run_dir"]
    for more in ([], ["--trainer.max_steps", result(f"runs/{name}")["total_steps"] + 1]):
        assert "compiled: ['network', 'objective']" in pretrain(*flags, f"runs/{name}-stopped", *more).output
    assert "compiled: ['network.blocks.0'" in pretrain(*flags, "new", "--model.arch_kwargs.depth", 2).output
