# One CPU node of the default partition.
# tomo4d submit reconstruct SCAN -o OUT --site conf/site-cpu.yaml --dry-run
cores: 32
time: 4:00:00
