# One process for each of four GPUs on one machine. Add --num_processes N for another count:
#   accelerate launch --config_file recipes/accelerate/multi_gpu.yaml recipes/train_zh_en.py --data DIR
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
use_cpu: false
gpu_ids: all
num_machines: 1
num_processes: 4
mixed_precision: "no"  # the trainer chooses
