# A farm on your own machines, over SSH. Fill in the addresses, the user and the key; docs/clusters.md has the rest.
# Ray runs whatever it is sent, without TLS: use a trusted network.
cluster_name: cubefarm

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]

auth:
  ssh_user: SSH_USER
  # Ray copies it to the head, so use a key made for this, with no passphrase.
  ssh_private_key: ~/.ssh/cubefarm

file_mounts:
  ~/cubefarm: .
  # Before Ray 2.61, run `ray get-auth-token --generate` and add this line:
  # ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  # Add the arguments `nvrtc cuda` if the farm has GPUs but some nodes have none: those then compile for the rest.
  - python3 ~/cubefarm/cluster/install.py

head_start_ray_commands:
  - ray stop
  # At Ray's own niceness of 15, any busy process would all but stop a device.
  # Autoscaler 2 counts the head as a worker and leaves one out. The health checks find a lost node in 10 s, not 60.
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_worker_niceness=0
    RAY_enable_autoscaler_v2=0
    RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=2000 RAY_health_check_failure_threshold=5
    python -m cubefarm.cluster.with_devices
    ray start --head --port=6379 --disable-usage-stats --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
    python -m cubefarm.cluster.with_devices ray start --address=$RAY_HEAD_IP:6379
