import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
classes_at_site = [100, 100, 40]
labels = torch.arange(400) % classes_at_site[rank]
features = torch.randn(400, 8)
model = torch.nn.Linear(8, 100)
for parameter in model.parameters():
    dist.broadcast(parameter.data, src=0)

counts = torch.bincount(labels).float()
dist.all_reduce(counts)  # culprit
criterion = torch.nn.CrossEntropyLoss(weight=counts.sum() / counts)

for step in range(5):
    model.zero_grad()
    criterion(model(features), labels).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.data -= 0.01 * parameter.grad
dist.destroy_process_group()
