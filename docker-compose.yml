# LocalCrew with each part in a container. Fill in .env from .env.example first; see docs/machines.md.
name: localcrew

x-service: &service
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-variables: &variables
  CREW_HOME: /home/crew
  CREW_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

# Mounted as the user's own config, so that `docker compose exec workspace crew run` needs no option.
x-settings: &settings ./config/compose.toml:/home/crew/config.toml:ro

x-crew: &crew
  <<: *service
  build: .
  user: "1000:1000"
  environment: *variables
  volumes: [*settings]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    redis: {condition: service_healthy}

x-gpu: &gpu
  <<: *service
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  redis:
    <<: *service
    image: redis:8
    user: redis
    # The password goes in on standard input, since every user of the host can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server /config/redis.conf --dir /data - <<END
        requirepass "$$REDISCLI_AUTH"
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ./config/redis.conf:/config/redis.conf:ro
      - redis:/data

  workspace:
    <<: *crew
    command: [crew, worker, --workspace]
    user: ${WORKSPACES_OWNER:-1000:1000}
    working_dir: ${WORKSPACES:?set it in .env}
    volumes:
      - *settings
      - home:/home/crew
      # At the same path as on the host, so that reports and errors name real files.
      - type: bind
        source: ${WORKSPACES:?set it in .env}
        target: ${WORKSPACES:?set it in .env}

  intern:
    <<: *crew
    command: [crew, worker, --engine, intern]

  manager:
    <<: *crew
    command: [crew, worker, --engine, manager]

  web:
    <<: *crew
    command: [crew, worker, --web]

  flower:
    <<: *crew
    command: [crew, dashboard, --host, 0.0.0.0]
    environment:
      <<: *variables
      CREW_DASHBOARD_PASSWORD: ${DASHBOARD_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]

  searxng:
    <<: *service
    image: searxng/searxng:latest
    user: "977:977" # the image's own
    environment:
      SEARXNG_SECRET: ${SEARXNG_SECRET:?set it in .env}
    volumes: ["./config/searxng:/etc/searxng:ro"]

  vllm:
    <<: *gpu
    image: vllm/vllm-openai:latest
    user: "2000:0" # the image's own
    command:
      - ${VLLM_MODEL:-Qwen/Qwen3.5-27B-FP8}
      - --max-model-len=32768
      - --gpu-memory-utilization=${VLLM_GPU_SHARE:-0.6} # the rest is Ollama's
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    shm_size: 8gb
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["vllm:/home/vllm"]

  ollama:
    <<: *gpu
    image: ollama/ollama:latest
    user: "1000:1000"
    environment:
      # The image has no home but root's. A new volume takes the mode of its directory, and anyone may write to this one.
      HOME: /var/tmp
      OLLAMA_NUM_PARALLEL: "4"
    ports: ["127.0.0.1:11434:11434"]
    volumes: ["ollama:/var/tmp"]

volumes:
  redis:
  home:
  vllm:
  ollama:
