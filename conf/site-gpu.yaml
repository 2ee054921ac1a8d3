# Change the partition, the account, the module and the interface to your cluster's.
# One job with four GPUs:   tomo4d submit run SCAN ... --site conf/site-gpu.yaml
# Eight jobs with one each: tomo4d run SCAN ... --site conf/site-gpu.yaml --cluster slurm
partition: gpu
account: imaging
time: 2:00:00
cores: 16
memory: 128G
gpus: 4
options:
  - --qos=normal
setup:
  - module load cuda/13
workers: 8
interface: ib0
