# A Weft cluster on one host: docker compose up --detach --wait --scale worker=3. See docs/cluster.md.
name: weft

x-common: &common
  image: weft:cpu
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    WEFT_COORDINATOR: coordinator:7070
    WEFT_SECRET_FILE: /var/lib/weft/secret/cluster.secret
  logging:
    options: { max-size: 10m, max-file: "3" }

x-data: &data ${WEFT_DATA:-./data}:/data:ro

x-node: &node
  <<: *common
  volumes: [*data, "secret:/var/lib/weft/secret:ro", "tensors:/run/weft"]
  depends_on:
    coordinator: { condition: service_healthy }
  healthcheck:
    test: [CMD, weft, health, --node]
    interval: 3s
    retries: 10

services:
  coordinator:
    <<: *common
    build: { context: ., dockerfile: deploy/Dockerfile, target: cpu }
    entrypoint:
      - sh
      - -ec
      - |
        test -e "$$WEFT_SECRET_FILE" || weft keygen "$$WEFT_SECRET_FILE"
        exec weft coordinator --listen 0.0.0.0:7070 --http 0.0.0.0:8070 --state /var/lib/weft/state
    # Docker's published ports pass the host's firewall, so these are for the host alone.
    ports: ["127.0.0.1:${WEFT_PORT:-7070}:7070", "127.0.0.1:${WEFT_HTTP_PORT:-8070-8079}:8070"]
    volumes: [*data, "secret:/var/lib/weft/secret", "state:/var/lib/weft/state"]
    healthcheck:
      test: [CMD, weft, health]
      interval: 3s
      retries: 10

  server:
    <<: *node
    command: [server, --join, "coordinator:7070", --shared-folder, /run/weft]

  worker:
    <<: *node
    command: [worker, --join, "coordinator:7070", --shared-folder, /run/weft, --data, /data]
    deploy: { replicas: 2 }

  gpu-worker:
    <<: *node
    profiles: [gpu]
    image: weft:cuda
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: cuda
      args: { BUILDER: "nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04" }
    command: [worker, --join, "coordinator:7070", --shared-folder, /run/weft, --data, /data, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  secret:
  state:
  # Memory that the nodes share, so that tensors need not cross the network.
  tensors:
    driver_opts: { type: tmpfs, device: tmpfs, o: "uid=10001,gid=10001,mode=0700" }
