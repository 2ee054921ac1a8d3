# tomo4d simulate -o pin
# tomo4d run --config conf/run-simulated.yaml
scans: pin/series.nxs
reference: pin/reference.nxs
labels: pin/labels.tif
class_names: air, metal, inclusion, pore
out: pin-results
