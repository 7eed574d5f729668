# One large fit on the nodes of a batch job. Paths start from this file's folder.
command: kmeans
inputs: events.zarr
output: clusters.zarr
k: 8
report: clusters.html
cluster: allocation
