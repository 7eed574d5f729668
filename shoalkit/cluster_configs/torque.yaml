# Torque. Every key of pbs.yaml applies, with the same default.
# Copy this file, add the lines that you change, and pass it as --cluster FILE.
jobqueue:
  torque:
    cores: 8
    memory: 16GiB                 # for the whole job; the unit is required
    resource-spec: null           # null: nodes=1:ppn=CORES,mem=MEMORY
