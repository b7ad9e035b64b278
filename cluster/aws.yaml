# A farm on AWS: a small head, and GPU workers that exist only while a sweep needs them.
# NOT RUN: this file is only validated against Ray's schema. From the checkout's root, with boto3 installed:
#   ray up cluster/aws.yaml
# Sweep with --device cuda, since the cluster has no GPU until one is asked for.
cluster_name: cubefarm-aws
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: c7i.2xlarge
      # An image with Python 3.11 or later, g++, and the NVIDIA driver, version 580 or later.
      ImageId: &image IMAGE_ID
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disks

file_mounts:
  ~/cubefarm: .
  # Before Ray 2.61, run `ray get-auth-token --generate` and add this line:
  # ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  - python3 ~/cubefarm/cluster/install.py nvrtc cuda
head_setup_commands:
  - python3 -m pip install boto3

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_worker_niceness=0
    python -m cubefarm.cluster.with_devices
    ray start --head --port=6379 --disable-usage-stats --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
    python -m cubefarm.cluster.with_devices ray start --address=$RAY_HEAD_IP:6379
