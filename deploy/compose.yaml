# Two Ambit servers behind nginx, on PostgreSQL, with SeaweedFS as S3.
# This file has not been run. It has only passed `docker compose config`.
#
# In this folder, make the secrets once, and keep a copy of the master key:
#
#   echo "AMBIT_MASTER_KEY=$(openssl rand -base64 32)" >>.env
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" >>.env
#   echo "S3_SECRET_KEY=$(openssl rand -hex 24)" >>.env
#   chmod 600 .env
#   docker compose up --build --detach
#   docker compose logs ambit-1 ambit-2    # one of them prints the owner's key
#
# For more settings, mount a file at /var/lib/ambit/ambit.toml in both servers. To back up:
#
#   docker compose exec ambit-1 ambit backup monday && docker compose cp ambit-1:/var/lib/ambit/monday .
#
# It serves plain HTTP at 127.0.0.1:8080. To publish it, add TLS to nginx.conf, change `ports`, and set
# AMBIT_PUBLIC_URL in .env. The code sandbox needs user namespaces, which Docker's default profiles deny.

name: ambit

x-ambit: &ambit
  build: ..
  restart: unless-stopped
  # Longer than drain_seconds.
  stop_grace_period: 30s
  environment:
    AMBIT_DATABASE_URL: postgres://ambit:${POSTGRES_PASSWORD:?set it in .env}@postgres/ambit
    AMBIT_MASTER_KEY: ${AMBIT_MASTER_KEY:?set it in .env}
    AMBIT_PUBLIC_URL: ${AMBIT_PUBLIC_URL:-http://127.0.0.1:8080}
    AMBIT_CLIENT_ADDRESS_HEADER: x-forwarded-for
    AMBIT_S3__BUCKET: ambit
    AMBIT_S3__ENDPOINT: http://s3:8333
    AMBIT_S3__REGION: us-east-1
    AMBIT_S3__ACCESS_KEY: ambit
    AMBIT_S3__SECRET_KEY: ${S3_SECRET_KEY:?set it in .env}
    AMBIT_TELEMETRY__LOG_FORMAT: json
    # Passed on if they are set.
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:
    OPENAI_API_KEY:
    COHERE_API_KEY:
    HF_TOKEN:
    XAI_API_KEY:
    AMBIT_TELEMETRY__METRICS_TOKEN:
  depends_on:
    postgres: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }

services:
  proxy:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      ambit-1: { condition: service_healthy }
      ambit-2: { condition: service_healthy }

  ambit-1:
    <<: *ambit
    volumes: ["ambit-1:/var/lib/ambit"]

  ambit-2:
    <<: *ambit
    volumes: ["ambit-2:/var/lib/ambit"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ambit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the first start runs a temporary server on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ambit]
      interval: 5s
      start_period: 60s

  s3:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -s3 -dir=/data -ip=s3 -ip.bind=0.0.0.0 -master.volumeSizeLimitMB=1024 -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: ambit
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY}
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  bucket:
    image: *seaweedfs
    entrypoint: [sh, -c]
    command:
      - |
        echo 's3.bucket.list' | weed shell -master s3:9333 | grep -qw ambit ||
          echo 's3.bucket.create -name ambit' | weed shell -master s3:9333
    depends_on:
      s3: { condition: service_healthy }

volumes:
  ambit-1:
  ambit-2:
  postgres:
  s3:
