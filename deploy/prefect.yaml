# A nightly benchmark. Its server must keep leases on disk, or after a reboot during a run every
# later run waits for ever:
#   export PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
#   prefect server start
# Then, from this folder, with PREFECT_API_URL and MTML_RUNS set:
#   prefect work-pool create mtml --type process
#   prefect --no-prompt deploy --all
#   prefect worker start --pool mtml
name: mtml

# The flow is part of the installed package, so a worker needs no copy of this folder.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: nightly
    entrypoint: mtml_flows.scheduled.scheduled_benchmark
    work_pool:
      name: mtml
    concurrency_limit: 1
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      benchmark: vowel
      quick: true
      runs: "{{ $MTML_RUNS }}"
      baseline: "{{ $MTML_BASELINE }}"
      scheduler: "{{ $MTML_SCHEDULER }}"
      tolerance: 0.5
      slowdown: 2
