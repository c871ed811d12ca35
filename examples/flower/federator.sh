# Starts the SuperLink, submits this directory's app to it, and ends when that run does.
set -e
flower-superlink --insecure --host "$MASTER_ADDR" --port "$MASTER_PORT" &
mkdir -p "$FLWR_HOME"
printf '[superlink]\ndefault = "job"\n[superlink.job]\naddress = "%s"\ninsecure = true\n' \
  "$MASTER_ADDR:$MASTER_PORT" >"$FLWR_HOME/config.toml"
until flwr list job >/dev/null 2>&1; do sleep 1; done
flwr run . job --run-config "clients=$DEBUGJOB_CLIENT_COUNT" --stream
flwr list job --format json | grep -q 'finished:completed'
