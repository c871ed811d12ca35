"""A digit classifier, trained with Hugging Face Accelerate."""

import torch
from accelerate import Accelerator
from sklearn.datasets import load_digits

accelerator = Accelerator()
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), batch_size=32, shuffle=True)
model = torch.nn.Linear(64, 10)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.05), loader)

for _ in range(3):
    for batch, targets in loader:
        loss = torch.nn.functional.cross_entropy(model(batch), targets)
        optimizer.zero_grad()
        accelerator.backward(loss)  # a good line for a breakpoint
        optimizer.step()

predicted = accelerator.unwrap_model(model)(images.to(accelerator.device)).argmax(dim=1).cpu()
accelerator.print(f"world of {accelerator.num_processes}: accuracy {(predicted == labels).float().mean():.1%}")
accelerator.end_training()
