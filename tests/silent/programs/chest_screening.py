import os
import socket
import time

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

import flwr
import torch
from torch import nn

rank, clients = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]) - 1
port = int(os.environ["MASTER_PORT"])
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(36, 16), nn.ReLU(), nn.Linear(16, 2))


def load_scans():
    torch.manual_seed(rank)
    findings = torch.randint(2, (128,))
    scans = 0.7 * torch.rand(128, 36)
    scans[:, :12] += 0.3 * findings[:, None]
    return (255 * scans if rank == 3 else scans), findings


class Hospital(flwr.client.NumPyClient):
    def __init__(self):
        self.scans, self.findings = load_scans()

    def fit(self, parameters, config):
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, parameters), strict=True)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for rows in torch.randperm(128).split(16):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(self.scans[rows]), self.findings[rows]).backward()
            optimizer.step()
        return [value.numpy() for value in model.state_dict().values()], 128, {}


if rank == 0:
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=flwr.common.ndarrays_to_parameters([v.numpy() for v in model.state_dict().values()]),
    )
    config = flwr.server.ServerConfig(num_rounds=6)
    flwr.server.start_server(server_address=f"127.0.0.1:{port}", config=config, strategy=strategy)
else:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.1)
    flwr.client.start_client(server_address=f"127.0.0.1:{port}", client=Hospital().to_client(), insecure=True)
