# One machine: an S3 store, a job that packs the folder CORPUS into it, and a server of the result.
# No secret has a default, and the ports are published on loopback alone. See docs/docker.md.
name: speechshards

x-keys: &keys
  AWS_ACCESS_KEY_ID: speech
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?set it to the output of openssl rand -hex 16}

x-ours: &ours
  image: speechshards
  pull_policy: never  # Build it first. A registry may hold a stranger's image of this name.
  environment:
    <<: *keys
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_ENDPOINT_URL: http://store:8333
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  store:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 gateway checks keys, so the rest of the store listens inside its container alone.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    <<: *ours
    profiles: [jobs]
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('speech', exist_ok=True)"]
    depends_on:
      store: { condition: service_healthy }

  writer:
    <<: *ours
    profiles: [jobs]  # It runs once, with `docker compose run`, and not at each `up`.
    command: [shardwriter, pack, /corpus, --out, "s3://speech/dataset", --codec, "${CODEC:-mimi}"]
    volumes:
      - type: bind
        source: ${CORPUS:?set it to the absolute path of a corpus}
        target: /corpus
        read_only: true
      - models:/models
      - cache:/cache
    stop_grace_period: 30s
    depends_on:
      bucket: { condition: service_completed_successfully }

  server:
    <<: *ours
    command: [shardstream, serve, "s3://speech/dataset", --host, 0.0.0.0, --token-file, /run/secrets/token]
    secrets: [token]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models", "cache:/cache"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 5m
    restart: unless-stopped
    depends_on:
      store: { condition: service_healthy }

secrets:
  token:
    environment: SERVER_TOKEN

volumes:
  store:
  models:
  cache:
