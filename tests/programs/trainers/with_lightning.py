"""A small, correct run of Lightning: accumulation, clipping, a schedule, validation and a save."""

import os

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 4)
        )

    def training_step(self, batch, _):
        self.log("loss", loss := nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, _):
        self.log(
            "accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean(), sync_dist=True
        )

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


lightning.seed_everything(0)
inputs = torch.randn(320, 8)
train, test = random_split(TensorDataset(inputs, inputs[:, :4].argmax(1)), [256, 64])
lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    strategy="ddp",
    max_epochs=2,
    accumulate_grad_batches=2,
    gradient_clip_val=0.5,
    enable_progress_bar=False,
).fit(Classifier(), DataLoader(train, 8, shuffle=True), DataLoader(test, 8))
