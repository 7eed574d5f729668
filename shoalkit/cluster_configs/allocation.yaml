# Inside a SLURM or PBS job that you submitted: workers on each of its nodes, started with srun or
# pbsdsh. Nothing is submitted. The keys mean what they do in slurm.yaml.
jobqueue:
  allocation:
    name: shoalkit
    cores: null                   # on each node; null: that node's share of the job
    memory: null                  # on each node; null: that node's share of the job
    processes: null

    shebang: "#!/usr/bin/env bash"
    job-script-prologue: []
    python: null
    interface: null
    local-directory: null
    worker-extra-args: []
    death-timeout: 60

    shared-temp-directory: null
    log-directory: null
    scheduler-options: {}

    # Read by shoalkit only
    jobs: null                    # nodes to use; null: all
    wait: 10min
    replacements: 20
