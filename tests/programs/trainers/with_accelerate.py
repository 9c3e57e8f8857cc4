"""A small, correct run of Accelerate, which steps the scheduler once for each rank."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
set_seed(0)
inputs = torch.randn(320, 8)
train, test = random_split(TensorDataset(inputs, inputs[:, :4].argmax(1)), [256, 64])
train, test = DataLoader(train, 8, shuffle=True), DataLoader(test, 8)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 4))
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(train))
model, optimizer, scheduler, train, test = accelerator.prepare(
    model, optimizer, scheduler, train, test
)
for _ in range(2):
    for x, y in train:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(x), y))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    with torch.no_grad():
        right = [accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in test]
    accelerator.print(f"accuracy {torch.cat(right).float().mean():.2f}")
    accelerator.save_state("out")
