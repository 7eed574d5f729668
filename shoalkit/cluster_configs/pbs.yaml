# PBS Pro and OpenPBS. Copy this file, keep the lines that you change, and pass it as --cluster FILE.
jobqueue:
  pbs:
    name: shoalkit                # jobs are called NAME-RUN, with RUN new for each run

    # Each job
    cores: 8
    memory: 16GiB                 # for the whole job; the unit is required
    walltime: "00:30:00"          # workers retire shortly before it, and the job is replaced
    processes: null               # workers that share the cores; null: at most 8 threads each
    queue: null
    account: null
    resource-spec: null           # null: select=1:ncpus=CORES:mem=MEMORY
    job-extra-directives: []      # such as ["-l place=excl"]
    job-directives-skip: []       # leave out directives that contain any of these texts

    # On the compute node
    shebang: "#!/usr/bin/env bash"
    job-script-prologue: []       # shell lines, such as ["module load python/3.14"]
    python: null                  # null: the Python that runs shoalkit
    interface: null               # such as ib0; null: the best that reaches the scheduler
    local-directory: null         # node-local scratch, such as $TMPDIR
    worker-extra-args: []
    death-timeout: 60             # seconds for which a worker tries to reach the scheduler

    # Folders that login and compute nodes both see
    shared-temp-directory: null   # TLS keys while a run lasts; null: ~/.local/state/shoalkit
    log-directory: null           # null: beside the keys, and kept only after a failure

    scheduler-options: {}         # host, port, interface, contact_address, dashboard_address

    # Read by shoalkit only
    jobs: 2                       # work starts with the first, and the others join in
    wait: 1h                      # give up after this long without any worker
    replacements: 20              # how often each job may be replaced
