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
postures = torch.randn(4, 9)
model = nn.Sequential(nn.Linear(9, 16), nn.ReLU(), nn.Linear(16, 4))
NAMES = list(model.state_dict())


class Wearer(flwr.client.NumPyClient):
    def __init__(self):
        torch.manual_seed(rank)
        self.activities = torch.randint(4, (96,))
        self.motion = postures[self.activities] + torch.randn(96, 9)
        self.model = nn.DataParallel(model) if rank == 2 else model

    def fit(self, parameters, config):
        weights = dict(zip(NAMES, map(torch.tensor, parameters), strict=True))
        self.model.load_state_dict(weights, strict=False)
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        for rows in torch.randperm(96).split(16):
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(self.motion[rows]), self.activities[rows]).backward()
            optimizer.step()
        return [value.numpy() for value in self.model.state_dict().values()], 96, {}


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
    flwr.client.start_client(server_address=f"127.0.0.1:{port}", client=Wearer().to_client(), insecure=True)
