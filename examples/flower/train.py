"""A Flower app: each client sends the mean image of each digit in its share, and the server averages them."""

import numpy
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    share = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    images, labels = (array[share] for array in load_digits(return_X_y=True))
    means = numpy.stack([images[labels == digit].mean(axis=0) for digit in range(10)])  # a good line for a breakpoint
    content = RecordDict({"arrays": ArrayRecord([means]), "metrics": MetricRecord({"num-examples": len(labels)})})
    return Message(content, reply_to=message)


@server.main()
def federate(grid, context):
    clients = context.run_config["clients"]
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    (means,) = strategy.start(grid, ArrayRecord([numpy.zeros((10, 64))]), num_rounds=1).arrays.to_numpy_ndarrays()
    images, labels = load_digits(return_X_y=True)
    predicted = ((images[:, None] - means) ** 2).sum(axis=2).argmin(axis=1)
    print(f"world of {clients + 1}: accuracy {(predicted == labels).mean():.1%}")
