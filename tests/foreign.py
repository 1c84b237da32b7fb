"""Someone else's script, on two ranks: `foreign.py stock|guarded overflow|nan` says what became of the model."""

import sys

import lightning.pytorch as pl
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader, TensorDataset

from pretrain.training.guard import NanGuard, SkippingPrecision

WHOSE, TROUBLE = sys.argv[1:]
torch.set_num_threads(1)  # a thread pool does not survive the fork of the ranks


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        shape = {"patch_size": 7, "embed_dim": 32, "depth": 2, "num_heads": 2}
        self.model = timm.create_model("vit_tiny_patch16_224", img_size=14, num_classes=10, **shape)

    def training_step(self, batch, batch_idx):
        if TROUBLE == "overflow" and batch_idx == 10:
            self.model.blocks[1].mlp.fc2.bias.data += 1e5
        loss = F.cross_entropy(self.model(batch[0]), batch[1])
        self.log("loss", loss)
        return loss * torch.nan if (TROUBLE, batch_idx, self.global_rank) == ("nan", 10, 1) else loss

    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters(), 1e-4, momentum=0.9)


pl.seed_everything(0, verbose=False)
images, labels, is_half = torch.randn(800, 3, 14, 14), torch.randint(10, (800,)), TROUBLE == "overflow"
if WHOSE == "guarded":
    added = {"plugins": [SkippingPrecision("16-mixed" if is_half else "32-true")], "callbacks": [NanGuard()]}
else:
    added = {"plugins": [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))] if is_half else []}
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer, module = (
    pl.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", max_epochs=1, **added, **quiet),
    Classifier(),
)
trainer.fit(module, DataLoader(TensorDataset(images, labels), 4))
with torch.autocast("cpu", torch.float16, enabled=is_half):
    print("finite" if module.model(images[:4]).isfinite().all() else "broken")
