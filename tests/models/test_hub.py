import hashlib
import http.server
import json
import multiprocessing
import re
import socket
import threading
import time
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub import constants

from pretrain.campaign.schedulers.reasons import HUB_IS_BUSY
from pretrain.cli.main import main
from pretrain.errors import InputError, RunError
from pretrain.jobs.paths import input_paths, paths_to_bind
from pretrain.models.formats.hub import hub_folder
from pretrain.models.weights.heads import choose_head
from pretrain.models.weights.opening import open_weights
from pretrain.settings.layers import layers_from
from pretrain.settings.resolve import resolve
from tests.commands import ROOT, pretrain, printed_scores, require
from tests.models.networks import backbone, gap, images, rebuilt, shaken, view_for
from tests.samples import encoded, photo

RESNET, VIT, DINOV2 = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224", "facebook/dinov2-small"
LADYBIRD = "n02165456"


def from_the_hub(name):
    try:
        return open_weights(f"hf-hub:{name}")
    except InputError as error:
        require(False, f"the Hugging Face hub: {error}")


def a_photo(weights):
    mean, std = (torch.tensor(weights.settings[key]) for key in ("data.mean", "data.std"))
    return ((torch.tensor(photo()) / 255 - mean) / std).permute(2, 0, 1)[None]


def test_timms_resnet_gives_timms_logits():
    weights = from_the_hub(RESNET)
    theirs = timm.create_model(f"local-dir:{hub_folder(RESNET)}", pretrained=True).eval()
    assert gap(rebuilt(weights), theirs, a_photo(weights)) < 1e-4
    assert choose_head(weights, timm.data.ImageNetInfo().label_names(), "", None).rows == list(range(1000))


def test_googles_vit_gives_the_logits_of_transformers():
    from transformers import ViTForImageClassification

    weights = from_the_hub(VIT)
    theirs = ViTForImageClassification.from_pretrained(hub_folder(VIT))
    assert gap(rebuilt(weights), lambda batch: theirs(batch).logits, a_photo(weights)) < 1e-4
    assert (weights.settings["data.mean"], weights.classes[301]) == ([0.5] * 3, LADYBIRD)
    assert_same_view(weights, hub_folder(VIT))


def assert_same_view(weights, folder):
    from transformers import AutoImageProcessor

    theirs = AutoImageProcessor.from_pretrained(folder, backend="pil")(photo((300, 200)), return_tensors="pt")
    assert (view_for(weights.settings, photo((300, 200))) - theirs["pixel_values"]).abs().max() < 1e-5
    assert "data.mean" not in weights.guesses


def test_dinov2_gives_the_features_of_transformers_at_the_size_of_its_preprocessor():
    from transformers import Dinov2Model

    weights = from_the_hub(DINOV2)
    theirs = Dinov2Model.from_pretrained(hub_folder(DINOV2))
    assert gap(backbone(weights), lambda batch: theirs(batch).pooler_output, a_photo(weights)) < 1e-3
    assert_same_view(weights, hub_folder(DINOV2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {"num_register_tokens": 2}),
        ("ViTMAE", {"mask_ratio": 0.0, "intermediate_size": 30}),
    ],
)
def test_its_relatives_are_converted_too_and_read_from_shards(kind, options):
    import transformers

    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    theirs = shaken(getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes, **options)))
    theirs.save_pretrained("model", max_shard_size="20KB")
    assert not Path("model/model.safetensors").exists()
    weights = open_weights("model")
    assert gap(backbone(weights), lambda batch: theirs(batch).last_hidden_state[:, 0], images()) < 1e-4
    assert {"data.mean", "data.std"} <= weights.guesses.keys()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ViT", {"rescale_factor": 1 / 127.5, "do_normalize": False, "resample": 3}),
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
        ("DeiT", {"size": {"height": 40, "width": 40}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_preprocessor_of_transformers_gives_its_pixels(kind, options):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=32)).save_pretrained("model")
    getattr(transformers, f"{kind}ImageProcessorPil")(**{"size": 32, **options}).save_pretrained("model")
    assert_same_view(open_weights("model"), "model")


def test_any_vit_of_transformers_is_converted_with_its_epsilon():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 22, "intermediate_size": 30, "num_hidden_layers": 2, "num_attention_heads": 2}
    others = {"image_size": 32, "patch_size": 8, "num_channels": 1, "qkv_bias": False, "hidden_act": "gelu_new"}
    config = ViTConfig(**sizes, **others, layer_norm_eps=0.01, id2label={0: "cat", 1: "dog"})
    theirs = shaken(ViTForImageClassification(config))
    theirs.save_pretrained("model")
    weights = open_weights("model/model.safetensors")
    assert gap(rebuilt(weights), lambda batch: theirs(batch).logits, images(channels=1)) < 1e-5
    assert weights.classes == ["cat", "dog"]


def test_imagenets_weights_score_a_folder_of_synsets_with_no_config():
    from_the_hub(RESNET)
    Path("val", LADYBIRD).mkdir(parents=True)
    Path("val", LADYBIRD, "a.png").write_bytes(encoded(photo((640, 400))))
    command = pretrain("validate", "--model.init_from", "resnet18.a1_in1k", "--data.val", "val")
    assert "data.eval_crop 0.95" in command.output
    assert printed_scores(command)["top5"] == 100


@pytest.mark.parametrize("name", [f"hf-hub:{RESNET}", f"hf_hub:{RESNET}", "resnet18.a1_in1k"])
def test_a_name_on_the_hub_is_not_taken_for_a_path(name, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "/shared/hub")
    settings = resolve(layers_from(["--model.init_from", name])).settings
    assert (settings.model.init_from, input_paths(settings)) == (f"hf-hub:{RESNET}", {})
    assert paths_to_bind(settings) == ["/shared/hub"]


def test_a_job_needs_local_weights_only_until_its_first_checkpoint():
    settings = resolve(layers_from(["--model.init_from", "theirs/a.pth", "--run_dir", "run"])).settings
    assert paths_to_bind(settings) == [*input_paths(settings).values()] == [str(Path("theirs/a.pth").absolute())]
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/step-00000001.ckpt").touch()
    assert input_paths(settings) == {}


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Points the client, with an empty cache, to a port of the test's own."""

    def point(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "ours"))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        huggingface_hub.close_session()

    yield point
    huggingface_hub.close_session()


@pytest.fixture
def files():
    return {"config.json": json.dumps({"architecture": "resnet18"}).encode(), "model.safetensors": b"weights"}


@pytest.fixture
def troubles():
    """For a method and a file, the statuses to answer with first. 0 drops the connection."""
    return {}


@pytest.fixture
def _a_vit_and_no_waits(monkeypatch, files):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    files |= {"config.json": b'{"model_type": "vit"}', "preprocessor_config.json": b"{}"}


troubled = pytest.mark.usefixtures("_a_vit_and_no_waits", "requests_to_a_hub")


@pytest.fixture
def requests_to_a_hub(hub_at, files, troubles):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(re.sub(r"^/lab/model/resolve/\w+/", "", self.path), b"")
            requests.append((self.command, self.path.rpartition("/")[2]))
            if statuses := troubles.get(requests[-1]):
                if status := statuses.pop():
                    self.send_error(status)
                return
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        hub_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield requests
        server.shutdown()


def test_many_ranks_download_once_and_later_need_no_network(requests_to_a_hub):
    with multiprocessing.get_context("fork").Pool(4) as ranks:
        (folder,) = set(ranks.map(hub_folder, ["hf-hub:lab/model"] * 4))
    assert (folder / "model.safetensors").read_bytes() == b"weights"
    assert [method for method, file in requests_to_a_hub if file == "model.safetensors"] == ["HEAD", "GET"]
    requests_to_a_hub.clear()
    assert (hub_folder("hf-hub:lab/model"), requests_to_a_hub) == (folder, [])


def test_a_wrong_name_is_told_from_a_missing_network(requests_to_a_hub):
    with pytest.raises(InputError, match="hub has no hf-hub:lab/modle"):
        hub_folder("hf-hub:lab/modle")


@troubled
@pytest.mark.parametrize("status", [429, 503, 0])
@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_each_request_is_tried_again(troubles, files, method, status):
    troubles |= {(method, file): [status] for file in files}
    assert {path.name: path.read_bytes() for path in hub_folder("hf-hub:lab/model").iterdir()} == files
    assert not any(troubles.values())


@troubled
@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json", "model.safetensors"])
@pytest.mark.parametrize(("method", "status"), [("HEAD", 429), ("HEAD", 503), ("HEAD", 0), ("GET", 500)])
def test_lasting_trouble_is_no_bad_input_and_is_not_remembered(troubles, files, file, method, status):
    troubles[method, file] = [status] * 99
    with pytest.raises(RunError, match=HUB_IS_BUSY) as caught:
        hub_folder("hf-hub:lab/model")
    assert caught.value.exit_status == 1
    troubles.clear()
    assert {path.name for path in hub_folder("hf-hub:lab/model").iterdir()} == files.keys()


@troubled
@pytest.mark.parametrize("answers", [[], [403]])
def test_a_model_that_truly_has_no_preprocessor_is_asked_for_once(requests_to_a_hub, troubles, files, answers):
    del files["preprocessor_config.json"]
    troubles["HEAD", "preprocessor_config.json"] = list(answers)
    folder = hub_folder("hf-hub:lab/model")
    requests_to_a_hub.clear()
    assert (hub_folder("hf-hub:lab/model"), requests_to_a_hub) == (folder, [])


@troubled
def test_a_preprocessor_that_release_0_1_0_took_for_missing_is_asked_for_again(troubles, files):
    folder = hub_folder("hf-hub:lab/model")
    (folder / "preprocessor_config.json").unlink()
    Path("hub/.pretrain/lab--model").write_text("hf-hub:lab/model")
    troubles["HEAD", "config.json"] = [400]
    assert not (hub_folder("hf-hub:lab/model") / "preprocessor_config.json").exists()
    assert (hub_folder("hf-hub:lab/model") / "preprocessor_config.json").exists()


@pytest.mark.parametrize("ending", ["model%s.safetensors", "pytorch_model%s.bin"])
def test_sharded_weights_are_downloaded_and_the_advice_fetches_them_too(requests_to_a_hub, files, ending, monkeypatch):
    del files["model.safetensors"]
    shards = {name: ending % f"-0000{part}-of-00002" for part, name in enumerate("ab", 1)}
    files |= {ending % "" + ".index.json": json.dumps({"weight_map": shards}).encode()}
    files |= dict.fromkeys(shards.values(), b"weights")
    assert {path.name for path in hub_folder("hf-hub:lab/model").iterdir()} == files.keys()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError) as caught:
        hub_folder("hf-hub:lab/other")
    names, patterns = [*files, ending % ""], re.findall(r"--include '(.*?)'", str(caught.value))
    assert list(huggingface_hub.utils.filter_repo_objects([*names, "tf_model.h5"], allow_patterns=patterns)) == names


@troubled
def test_a_campaigns_check_finds_no_fault_in_runs_that_a_busy_hub_holds_up(requests_to_a_hub, troubles, capsys):
    troubles["GET", "config.json"] = [503] * 99
    row = {"config": f"{ROOT}/tests/tiny.yaml", "gpus": 0, "grid": {"trainer.max_steps": [2, 3]}}
    row["overrides"] = {"model.init_from": "hf-hub:lab/model"}
    Path("t.yaml").write_text(json.dumps({"site": "local", "gpu_budget": 1, "runs": [row]}))
    assert main(["campaign", "check", "t.yaml"]) == 1
    assert f"{HUB_IS_BUSY} (HTTP 503)" in capsys.readouterr().err
    assert requests_to_a_hub.count(("GET", "config.json")) == 4


def test_offline_it_says_what_to_download(hub_at, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub_at(deaf.getsockname()[1])
        with pytest.raises(InputError, match=rf"hf download {RESNET} .*\nand give the folder resnet18.a1_in1k"):
            hub_folder(f"hf-hub:{RESNET}")
    assert "Retrying" not in caplog.text
