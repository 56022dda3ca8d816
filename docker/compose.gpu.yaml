# One worker with all of this host's GPUs:  docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  worker:
    image: belfry:cuda
    pull_policy: missing
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cuda
      args: [BASE]
    command: worker --device=cuda
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
