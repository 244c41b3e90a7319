# Prefect, Dask and an object store on one machine, running the nightly benchmark.
# There are no default secrets: docs/deploy.md shows how to make deploy/.env.
name: mtml

x-mtml: &mtml
  image: mtml
  pull_policy: never
  init: true
  restart: unless-stopped

x-driver-environment: &driver-environment
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_AUTH:?set PREFECT_AUTH to user:password}
  AWS_ENDPOINT_URL: http://store:8333
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY}
  AWS_EC2_METADATA_DISABLED: "true"

services:
  prefect:
    <<: *mtml
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_AUTH:?set PREFECT_AUTH to user:password}
      # In memory, a reboot during a run loses its lease, and no later run ever gets its slot.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/mtml/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/mtml/.prefect"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 30

  # Creates the bucket, the work pool and the deployment, and ends.
  setup:
    <<: *mtml
    restart: on-failure
    command:
      - sh
      - -ec
      - |
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('runs', exist_ok=True)"
        prefect work-pool create mtml --type process --overwrite
        prefect --no-prompt deploy --all
    environment:
      <<: *driver-environment
      MTML_RUNS: s3://runs/nightly
      MTML_BASELINE: ${MTML_BASELINE:-}
      MTML_SCHEDULER: tcp://scheduler:8786
    depends_on:
      prefect: {condition: service_healthy}
      store: {condition: service_started}

  # Runs the flows. It is the only service that writes to the object store.
  prefect-worker:
    <<: *mtml
    command: prefect worker start --pool mtml
    environment: *driver-environment
    networks: [default, dask]
    depends_on:
      setup: {condition: service_completed_successfully}

  # A Dask scheduler runs any code sent to it: it has no published port, and a closed network.
  scheduler:
    <<: *mtml
    command: dask scheduler --no-dashboard
    networks: [dask]
    depends_on: [prefect]

  worker:
    <<: *mtml
    # Left to itself, Dask divides the container's memory by the host's cores.
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 3GiB --no-dashboard
    networks: [dask]
    mem_limit: 4g
    deploy: {replicas: 2}
    depends_on: [scheduler]

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for a key, so the rest stays on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]

networks:
  dask:
    internal: true

volumes:
  prefect:
  store:
