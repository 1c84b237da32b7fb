import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torchvision

from pretrain.data import public
from pretrain.data.opening import open_source
from pretrain.errors import InputError
from tests.samples import encoded, numbered_images, write_idx, write_tar

PLANES = np.random.default_rng(0).integers(0, 256, (12, 3072), np.uint8)
PACKAGES = {
    (10, "python"): "cifar-10-batches-py",
    (10, "binary"): "cifar-10-batches-bin",
    (100, "python"): "cifar-100-python",
    (100, "binary"): "cifar-100-binary",
}


def write_cifar(classes, form, protocol=2):
    """Ten training images and two test images. Image n has the label n % 10, or 90 more."""
    (folder := Path("set", PACKAGES[classes, form])).mkdir(parents=True)
    names, fine = [f"class_{n}" for n in range(classes)], "fine_" * (classes == 100)
    parts = {"train": range(10), "test": range(10, 12)}
    if classes == 10:
        parts = {f"data_batch_{n + 1}": range(2 * n, 2 * n + 2) for n in range(5)} | {"test_batch": range(10, 12)}
    for name, rows in parts.items():
        labels = [row % 10 + classes - 10 for row in rows]
        if form == "python":
            batch = {f"{fine}labels": labels, "coarse_labels": [3] * len(rows), "data": PLANES[rows]}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            columns = [*[[3] * len(rows)] * (classes == 100), labels, PLANES[rows]]
            (folder / f"{name}.bin").write_bytes(np.column_stack(columns).astype(np.uint8).tobytes())
    if form == "python":
        meta = pickle.dumps({f"{fine}label_names": names}, protocol)
        (folder / ("meta" if fine else "batches.meta")).write_bytes(meta)
    else:
        (folder / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_text("\n".join(names) + "\n\n")
    return folder, shutil.make_archive(f"packed/cifar-{classes}-{form}", "gztar", "set")


@pytest.mark.parametrize(("classes", "form"), PACKAGES)
def test_cifar_is_read_in_each_form_packed_or_not(classes, form):
    for path in (*write_cifar(classes, form), "set", "packed"):
        train, test = (open_source(str(path), key) for key in ("data.train", "data.val"))
        assert (len(train), len(test), len(train.classes)) == (10, 2, classes)
        assert test.classes[test.label(1)] == f"class_{classes - 9}"
        assert test.picture(1).whole()[2, 5].tolist() == PLANES[11, 2 * 32 + 5 :: 1024].tolist()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_is_read_as_torchvision_reads_it(protocol, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    ours, theirs = open_source(str(write_cifar(10, "python", protocol)[0])), torchvision.datasets.CIFAR10("set")
    assert (ours.classes, ours.labels().tolist()) == (theirs.classes, theirs.targets)
    assert np.array_equal([ours.picture(at).whole() for at in range(10)], theirs.data)


@pytest.mark.parametrize(
    "change",
    [{"data": PLANES[:2].reshape(2, 32, 32, 3)}, {"data": np.asfortranarray(PLANES[:2])}, {"labels": [0.5, 1.5]}],
)
def test_a_batch_with_its_pixels_in_another_order_or_fractions_for_labels_is_refused(change):
    Path("test_batch").write_bytes(pickle.dumps({"data": PLANES[:2], "labels": [0, 1]} | change))
    with pytest.raises(InputError, match="not a batch of CIFAR-10"):
        open_source("test_batch")


@pytest.mark.parametrize("form", ["python", "binary"])
def test_cut_cifar_files_are_refused(form):
    folder, archive = write_cifar(10, form)
    for source, file in ((folder, next(folder.glob("data_batch_3*"))), (archive, Path(archive))):
        for length in (file.stat().st_size - 1, 4000, 0):
            os.truncate(file, length)
            with pytest.raises(InputError, match=f"{file.name}.*Copy it again"):
                open_source(str(source))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ILSVRC2012_validation_ground_truth.txt", "490\n361\n"),
        ("ILSVRC2012_devkit_t12.tar.gz", "490\n361\n"),
        ("imagenet_2012_validation_synset_labels.txt", "n01751748\nn09193705\n"),
        (
            "LOC_val_solution.csv",
            "ImageId,PredictionString\nILSVRC2012_val_00000002,n09193705 1 2 3 4 \nILSVRC2012_val_00000001,n01751748 1",
        ),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_imagenets_flat_validation_folder_takes_its_labels_from_a_file(name, text, encoding, newline):
    Path("val").mkdir()
    for number in (1, 2):
        Path(f"val/ILSVRC2012_val_{number:08}.JPEG").write_bytes(encoded(numbered_images(1)[0][0]))
    with pytest.raises(InputError, match="without their labels"):
        open_source("val")
    Path(name).write_text(text, encoding, newline=newline)
    if name.endswith(".gz"):
        devkit = write_tar(Path(name), {"devkit/data/ILSVRC2012_validation_ground_truth.txt": text.encode()})
        devkit.write_bytes(gzip.compress(devkit.read_bytes()))
    source = open_source("val")
    assert [source.classes[label] for label in source.labels()] == ["n01751748", "n09193705"]  # sea snake, alp


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server with a small MNIST. Yields the paths that it was asked for."""
    files = Path("served/mnist")
    write_idx(files, *numbered_images(6), "train")
    write_idx(files, *numbered_images(3), "t10k")
    packed = {f"{file.name}.gz": gzip.compress(file.read_bytes()) for file in files.iterdir()}
    assert packed.keys() == dict(torchvision.datasets.MNIST.resources).keys()
    for name, content in packed.items():
        (files / name).write_bytes(content)
    sums = [(name, hashlib.md5(content).hexdigest()) for name, content in packed.items()]
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", sums)
        monkeypatch.setattr(public, "_INSTALLED", tmp_path / "nowhere")
        monkeypatch.setattr(public, "cache_folders", lambda: [tmp_path / "cache"])
        monkeypatch.setenv("PRETRAIN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_a_public_set_is_downloaded_once(mirror):
    assert [len(open_source(name)) for name in ("mnist-train", "mnist-test", "mnist")] == [6, 3, 6]
    assert len(open_source("mnist", "data.val")) == 3
    assert len(mirror) == 4


@pytest.mark.parametrize(
    ("spoil", "cause"), [(Path.unlink, "not found"), (partial(Path.write_text, data="x"), "checksum")]
)
def test_a_failed_download_says_what_to_copy_where_and_that_works(spoil, cause, mirror, tmp_path):
    shutil.copytree("served/mnist", "by-hand")
    spoil(Path("served/mnist/train-labels-idx1-ubyte.gz"))
    with pytest.raises(InputError, match=f"(?s){cause}.*copy it to {tmp_path}/cache/datasets/mnist:.*t10k-labels"):
        open_source("mnist-train")
    shutil.copytree("by-hand", "cache/datasets/mnist", dirs_exist_ok=True)
    assert len(open_source("mnist-train")) == 6
