# Two processes on one machine's CPUs:
#   accelerate launch --config_file recipes/accelerate/two_cpus.yaml recipes/train_zh_en.py
# Accelerate starts several processes without MPI only under the name MULTI_GPU. `use_cpu` keeps them off any GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
use_cpu: true
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
main_process_port: 29517
mixed_precision: "no"  # the trainer chooses
