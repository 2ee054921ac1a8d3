# Every third time point, binned, by least squares.
# tomo4d simulate -o pin
# tomo4d reconstruct --config conf/reconstruct-quick-look.yaml
scans: pin/series.nxs
frames: 0:12:3
rows: 8:24
bin: 2
method: cgls
iterations: 10
out: pin-quick-look
