# Model-labelled. Each program runs as 3 ranks unless it has a size; its line is marked `# culprit`.
async_client: {verdict: stuck, ranks: [2]}
best_model_barrier: {verdict: stuck, ranks: [1], size: 2}
cached_dataset: {verdict: stuck, ranks: [0]}
checkpoint_upload: {verdict: healthy, ranks: []}
class_weights: {verdict: failed, ranks: [2]}
clients_in_turn: {verdict: healthy, ranks: []}
corrupt_sample: {verdict: failed, ranks: [2]}
crossed_groups: {verdict: stuck, ranks: [2]}
dead_prefetcher: {verdict: stuck, ranks: [2]}
early_stopping: {verdict: failed, ranks: [1]}
heavy_augmentation: {verdict: slow, ranks: [2]}
killed: {verdict: failed, ranks: [1]}
label_lookup: {verdict: failed, ranks: [1]}
larger_vocabulary: {verdict: failed, ranks: [0]}
loader_on_a_queue: {verdict: stuck, ranks: [1]}
long_evaluation: {verdict: healthy, ranks: []}
masked_regression: {verdict: stuck, ranks: [1]}
metrics_order: {verdict: stuck, ranks: [1]}
missing_marker: {verdict: stuck, ranks: [0]}
native_decoder: {verdict: stuck, ranks: [0]}
never_joins: {verdict: stuck, ranks: [2]}
null_pointer: {verdict: failed, ranks: [2]}
periodic_save: {verdict: stuck, ranks: [0]}
pipeline_source: {verdict: stuck, ranks: [2]}
port_by_rank: {verdict: stuck, ranks: [1]}
reentrant_logger: {verdict: stuck, ranks: [1]}
regional_average: {verdict: stuck, ranks: [2]}
remote_shards: {verdict: slow, ranks: [1]}
retry_backoff: {verdict: stuck, ranks: [2]}
ring_exchange: {verdict: stuck, ranks: [0, 1, 2]}
rpc_model_store: {verdict: stuck, ranks: [0]}
server_and_clients: {verdict: stuck, ranks: [0]}
sharded_ddp: {verdict: stuck, ranks: [2]}
short_shard: {verdict: stuck, ranks: [1]}
slow_producer: {verdict: healthy, ranks: []}
