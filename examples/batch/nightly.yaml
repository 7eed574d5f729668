# Cluster whatever the logs hold tonight. If they have not changed, nothing is done.
command: services
logs: access.log*
output: services.zarr
report: services.html
overwrite: true
