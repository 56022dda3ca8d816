# A PyTorch script in place of the built-in job:
#   CODE=$HOME/project docker compose -f compose.yaml -f compose.torch.yaml up
services:
  chief:
    command: chief --ps=2 --replicas=2 --dir=/runs ${OPTIONS:-}
    # It has no option of the job, so only joining nobody makes it the chief.
    environment: {BELFRY_JOIN: ""}

  feeder:
    deploy:
      replicas: 0

  # Each is a host: a server, and a copy of the script for each GPU, or else one.
  worker:
    image: belfry:torch
    pull_policy: missing
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: torch
      args: [BASE, TORCH_BASE]
    command: host -- ${COMMAND:-python train.py}
    working_dir: /code
    # Batches come from the loading processes through shared memory.
    shm_size: 8g
    volumes:
      - {type: bind, source: "${CODE:?name the folder with your script}", target: /code, read_only: true}
      - {type: bind, source: "${DATA:-/dev/null}", target: /input/data, read_only: true}
