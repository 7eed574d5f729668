# Worker processes on this machine, on loopback.
jobqueue:
  local:
    cores: null                   # in all; null: what this process was given, at most 8 on a login node
    memory: null                  # in all; null: what this process was given
    processes: null               # null: one for each core up to 4 cores, else at most 8 threads each
    local-directory: null         # scratch; null: the system's temporary folder
    scheduler-options: {}         # port, dashboard_address

    # Read by shoalkit only
    wait: 2min                    # give up after this long without any worker
